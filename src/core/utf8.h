#pragma once

#include <string>
#include <string_view>

namespace treadle {

constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Utf8Character {
  enum class State { valid, invalid, incomplete };
  char32_t code_point;  ///< U+FFFD unless valid.
  int length;           ///< Bytes to step over; for bad input, the longest start of a valid sequence, or 1.
  State state;          ///< Incomplete when the text ends inside a sequence that more bytes could finish.
};

/// Decodes the first character of a text that is not empty.
Utf8Character decode_utf8(std::string_view text);

void append_utf8(std::string& out, char32_t code_point);

/// The number of leading bytes that are valid UTF-8.
size_t valid_utf8_prefix(std::string_view text);

/// Replaces each bad sequence with U+FFFD, as Python and Rust do.
std::string repair_utf8(std::string_view text);

constexpr bool is_surrogate(char32_t unit) {
  return unit >= 0xD800 && unit < 0xE000;
}

/// The code point of a UTF-16 pair, or 0 when the units are not one.
constexpr char32_t join_surrogates(char32_t high, char32_t low) {
  const bool paired = (high >> 10) == (0xD800 >> 10) && (low >> 10) == (0xDC00 >> 10);
  return paired ? 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF) : 0;
}

}  // namespace treadle
