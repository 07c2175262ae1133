#include "text/tokenizer/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "core/utf8.h"

namespace treadle::tokenizer {
namespace {

constexpr size_t kInvisibleBytes = 68;

/// Visible Latin-1 characters stand for themselves; the other bytes take U+0100 onwards.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t next_spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : next_spare++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + kInvisibleBytes> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) append_utf8(text, kCharacterOfByte[static_cast<unsigned char>(byte)]);
  return text;
}

std::optional<std::string> from_byte_alphabet(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const Utf8Character next = decode_utf8(text);
    if (next.code_point >= kByteOfCharacter.size() || kByteOfCharacter[next.code_point] < 0)
      return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[next.code_point]);
    text.remove_prefix(next.length);
  }
  return bytes;
}

}  // namespace treadle::tokenizer
