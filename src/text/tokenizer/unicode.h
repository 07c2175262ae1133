#pragma once

#include <span>
#include <string>
#include <string_view>

// `tokenizers` classifies characters by Unicode 16 and normalises them by Unicode 9, whereas the system's
// libraries know whichever version they were built with. Ids must not depend on that.

namespace treadle::tokenizer {

struct CategoryRange {
  char32_t first;
  char32_t last;
  std::string_view category;
};

/// The characters that Unicode 15 and 16 added, in order, with their general categories.
std::span<const CategoryRange> recent_characters();

enum class NormalForm { nfc, nfd, nfkc, nfkd };

/// Takes O(n log n) time even on a long run of combining marks.
std::string to_normal_form(std::string_view text, NormalForm form);
/// Converts each character by itself, so a final sigma gets no special form.
std::string to_lowercase(std::string_view text);

/// Whether `\w` matches the character.
bool is_word_character(char32_t character);
/// The character that ends a valid text that is not empty.
char32_t last_character(std::string_view text);
/// Counted in bytes.
size_t leading_whitespace(std::string_view text);
size_t trailing_whitespace(std::string_view text);

}  // namespace treadle::tokenizer
