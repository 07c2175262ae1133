#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/utf8.h"

namespace treadle::jinja {
namespace {

bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

const utf8proc_property_t& properties(char32_t character) {
  return *utf8proc_get_property(static_cast<int32_t>(character));
}

bool in_categories(char32_t character, int first, int last) {
  const int category = properties(character).category;
  return category >= first && category <= last;
}

std::u32string decompose(char32_t character, int options) {
  std::array<int32_t, 24> parts{};  // the longest decomposition has 18
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(character), parts.data(), parts.size(),
                                             static_cast<utf8proc_option_t>(options), nullptr);
  if (count <= 0) return {character};
  return {parts.begin(), parts.begin() + count};
}

bool is_case_ignorable(char32_t character) {
  return std::u32string_view(U"'.:^`·’").find(character) != std::u32string_view::npos ||
         in_categories(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool ends_word(std::string_view text, size_t offset) {
  const size_t before = skip_backward(text, offset, is_case_ignorable);
  const size_t after = skip_forward(text, next_character(text, offset), is_case_ignorable);
  return before > 0 && is_cased(character_at(text, previous_character(text, before))) &&
         (after == text.size() || !is_cased(character_at(text, after)));
}

void append_lower(std::string& out, std::string_view text, size_t offset, char32_t character) {
  if (character == U'İ') {
    out += "i\u0307";
  } else if (character == U'Σ' && ends_word(text, offset)) {
    out += "ς";
  } else {
    append_utf8(out, utf8proc_tolower(static_cast<int32_t>(character)));
  }
}

// The letters that have no capital of their own are those that case folding expands.
void append_raised(std::string& out, char32_t character, Case target) {
  std::u32string parts = decompose(character, UTF8PROC_CASEFOLD);
  if (parts.size() == 1 || is_upper(character)) parts = {character};
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto part = static_cast<int32_t>(parts[i]);
    if (target == Case::upper) {
      append_utf8(out, utf8proc_toupper(part));
    } else {
      append_utf8(out, i == 0 ? utf8proc_totitle(part) : part);
    }
  }
}

}  // namespace

size_t next_character(std::string_view text, size_t offset) {
  ++offset;
  while (offset < text.size() && is_continuation(text[offset])) ++offset;
  return offset;
}

size_t previous_character(std::string_view text, size_t offset) {
  --offset;
  while (offset > 0 && is_continuation(text[offset])) --offset;
  return offset;
}

char32_t character_at(std::string_view text, size_t offset) {
  return decode_utf8(text.substr(offset)).code_point;
}

int64_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return !is_continuation(byte); });
}

size_t character_offset(std::string_view text, int64_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) offset = next_character(text, offset);
  return offset;
}

size_t skip_forward(std::string_view text, size_t offset, const CharacterTest& test) {
  while (offset < text.size() && test(character_at(text, offset))) offset = next_character(text, offset);
  return offset;
}

size_t skip_backward(std::string_view text, size_t offset, const CharacterTest& test) {
  while (offset > 0 && test(character_at(text, previous_character(text, offset)))) {
    offset = previous_character(text, offset);
  }
  return offset;
}

bool is_line_break(char32_t character) {
  return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(character) !=
         std::u32string_view::npos;
}

bool is_space(char32_t character) {
  return character == '\t' || character == 0x1F || is_line_break(character) ||
         properties(character).category == UTF8PROC_CATEGORY_ZS;
}

bool is_letter(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_decimal(char32_t character) {
  return properties(character).category == UTF8PROC_CATEGORY_ND;
}

bool is_digit(char32_t character) {
  if (!is_numeric(character)) return false;
  const std::u32string plain = decompose(character, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  return std::count_if(plain.begin(), plain.end(), is_decimal) == 1;  // takes in ² and ①, but not ½
}

bool is_numeric(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_alphanumeric(char32_t character) {
  return is_letter(character) || is_numeric(character);
}

bool is_word(char32_t character) {
  return character == '_' || is_alphanumeric(character);
}

bool is_printable(char32_t character) {
  return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_lower(char32_t character) {
  return properties(character).category == UTF8PROC_CATEGORY_LL;
}

bool is_upper(char32_t character) {
  return properties(character).category == UTF8PROC_CATEGORY_LU;
}

bool is_cased(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

Text map_characters(const Text& text, const std::function<void(size_t, char32_t, std::string&)>& write) {
  Text result;
  size_t base = 0;
  text.for_each_run([&](std::string_view run, bool marked) {
    std::string out;
    for (size_t at = 0; at < run.size(); at = next_character(run, at)) {
      write(base + at, character_at(run, at), out);
    }
    result.append(out, marked);
    base += run.size();
  });
  return result;
}

Text change_case(const Text& text, const std::function<Case(size_t)>& choose) {
  return map_characters(text, [&](size_t offset, char32_t character, std::string& out) {
    const Case target = choose(offset);
    if (target == Case::lower) {
      append_lower(out, text.view(), offset, character);
    } else if (target == Case::folded) {
      for (const char32_t part : decompose(character, UTF8PROC_CASEFOLD)) append_utf8(out, part);
    } else {
      append_raised(out, character, target);
    }
  });
}

Text change_case(const Text& text, Case target) {
  return change_case(text, [target](size_t) { return target; });
}

}  // namespace treadle::jinja
