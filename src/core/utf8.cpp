#include "core/utf8.h"

namespace treadle {

Utf8Character decode_utf8(std::string_view text) {
  using State = Utf8Character::State;
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, State::valid};
  if (lead < 0xC2 || lead > 0xF4) return {kReplacementCharacter, 1, State::invalid};

  const int length = 2 + static_cast<int>(lead >= 0xE0) + static_cast<int>(lead >= 0xF0);
  // Narrower ranges for the second byte rule out overlong forms, surrogates and values past U+10FFFF.
  unsigned lowest = 0x80;
  unsigned highest = 0xBF;
  if (lead == 0xE0) lowest = 0xA0;
  if (lead == 0xF0) lowest = 0x90;
  if (lead == 0xED) highest = 0x9F;
  if (lead == 0xF4) highest = 0x8F;

  char32_t code_point = lead & (0x7FU >> length);
  for (int i = 1; i < length; ++i) {
    if (static_cast<size_t>(i) == text.size()) return {kReplacementCharacter, i, State::incomplete};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < lowest || byte > highest) return {kReplacementCharacter, i, State::invalid};
    code_point = (code_point << 6) | (byte & 0x3FU);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {code_point, length, State::valid};
}

void append_utf8(std::string& out, char32_t code_point) {
  if (code_point < 0x80) {
    out += static_cast<char>(code_point);
    return;
  }
  const int tail = 1 + static_cast<int>(code_point >= 0x800) + static_cast<int>(code_point >= 0x10000);
  out += static_cast<char>((0xFF80U >> tail) | (code_point >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) out += static_cast<char>(0x80U | ((code_point >> (6 * i)) & 0x3FU));
}

size_t valid_utf8_prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Character character = decode_utf8(text.substr(at));
    if (character.state != Utf8Character::State::valid) break;
    at += character.length;
  }
  return at;
}

std::string repair_utf8(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const Utf8Character character = decode_utf8(text);
    append_utf8(out, character.code_point);
    text.remove_prefix(character.length);
  }
  return out;
}

}  // namespace treadle
