#pragma once

#include <optional>
#include <string>
#include <string_view>

// GPT-2's byte-level alphabet, which spells each of the 256 bytes with one visible character.

namespace treadle::tokenizer {

std::string to_byte_alphabet(std::string_view bytes);
/// Nothing when the text has a character from outside the alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view text);

}  // namespace treadle::tokenizer
