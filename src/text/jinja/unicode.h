#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/jinja/text.h"

// Python's view of a string, as a sequence of code points, over UTF-8.
namespace treadle::jinja {

size_t next_character(std::string_view text, size_t offset);
size_t previous_character(std::string_view text, size_t offset);
char32_t character_at(std::string_view text, size_t offset);
int64_t count_characters(std::string_view text);
/// Where the character with this index starts, or the size of the text.
size_t character_offset(std::string_view text, int64_t index);

using CharacterTest = std::function<bool(char32_t)>;

/// The end of the run of characters that starts at `offset` and passes `test`.
size_t skip_forward(std::string_view text, size_t offset, const CharacterTest& test);
/// The start of the run of characters that ends at `offset` and passes `test`.
size_t skip_backward(std::string_view text, size_t offset, const CharacterTest& test);

bool is_space(char32_t character);
bool is_line_break(char32_t character);
bool is_letter(char32_t character);
bool is_decimal(char32_t character);
bool is_digit(char32_t character);
bool is_numeric(char32_t character);
bool is_alphanumeric(char32_t character);
/// A letter, a number or an underscore.
bool is_word(char32_t character);
bool is_printable(char32_t character);
bool is_lower(char32_t character);
bool is_upper(char32_t character);
bool is_cased(char32_t character);

/// Replaces each character with what `write(offset, character, out)` appends; the result takes its mark.
Text map_characters(const Text& text, const std::function<void(size_t, char32_t, std::string&)>& write);

enum class Case { lower, upper, title, folded };

/// Gives each character the case that `choose(offset)` names, with mappings such as ß to SS.
Text change_case(const Text& text, const std::function<Case(size_t)>& choose);
Text change_case(const Text& text, Case target);

}  // namespace treadle::jinja
