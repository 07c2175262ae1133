#pragma once

#include <cstdint>
#include <string_view>

namespace treadle {

enum class ByteOrder { little, big };

/// An unsigned number of up to four bytes. Bytes beyond the end count as zeros.
inline uint32_t read_number(std::string_view bytes, size_t offset, size_t width, ByteOrder order) {
  uint32_t number = 0;
  for (size_t i = 0; i < width; ++i) {
    const size_t at = offset + (order == ByteOrder::big ? i : width - 1 - i);
    number = number << 8 | (at < bytes.size() ? static_cast<uint8_t>(bytes[at]) : 0);
  }
  return number;
}

}  // namespace treadle
