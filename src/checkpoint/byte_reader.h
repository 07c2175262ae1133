#pragma once

#include <cstring>
#include <string_view>

#include "core/error.h"

namespace treadle {

/// Takes the fields of a little-endian record one after another, and throws at its end.
class ByteReader {
 public:
  /// `what` names the record in errors.
  ByteReader(std::string_view bytes, std::string_view what) : rest_(bytes), what_(what) {}

  bool done() const { return rest_.empty(); }

  std::string_view bytes(size_t count) {
    if (count > rest_.size()) fail("{} is cut off", what_);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <typename T>
  T number() {
    T value{};
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  /// Without its line break.
  std::string_view line() {
    const std::string_view text = bytes(rest_.find('\n'));
    bytes(1);
    return text;
  }

 private:
  std::string_view rest_;
  std::string_view what_;
};

}  // namespace treadle
