#include "text/jinja/strings.h"

#include <algorithm>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_not_space(char32_t character) {
  return !is_space(character);
}

Text reversed(const Text& text) {
  return slice(text, {}, {}, -1).take_text();
}

Items split_at_space(const Text& text, int64_t limit) {
  Items parts;
  for (size_t at = skip_forward(text.view(), 0, is_space); at < text.size(); --limit) {
    const size_t end = limit == 0 ? text.size() : skip_forward(text.view(), at, is_not_space);
    parts.push(text.slice(at, end));
    at = skip_forward(text.view(), end, is_space);
  }
  return parts;
}

}  // namespace

Text strip(const Text& text, const Value& characters, Side side) {
  CharacterTest test = is_space;
  if (!characters.is_none()) {
    test = [set = characters.view()](char32_t character) {
      std::string bytes;
      append_utf8(bytes, character);
      return set.find(bytes) != kNowhere;
    };
  }
  const size_t end = side == Side::left ? text.size() : skip_backward(text.view(), text.size(), test);
  return text.slice(side == Side::right ? 0 : skip_forward(text.view().substr(0, end), 0, test), end);
}

Items split(const Text& text, const Value& separator, int64_t limit, Side from) {
  limit = std::max<int64_t>(limit, -1);
  Items parts;
  if (from == Side::right) {
    const Items mirrored =
        split(reversed(text), separator.is_none() ? separator : reversed(separator.text()), limit);
    for (size_t i = mirrored.size(); i-- > 0;) parts.push(reversed(mirrored[i].text()));
    return parts;
  }
  if (separator.is_none()) return split_at_space(text, limit);
  if (separator.view().empty()) fail("the separator is empty");
  size_t at = 0;
  for (; limit != 0; --limit) {
    const size_t found = text.view().find(separator.view(), at);
    if (found == kNowhere) break;
    parts.push(text.slice(at, found));
    at = found + separator.view().size();
  }
  parts.push(text.slice(at, text.size()));
  return parts;
}

Items split_lines(const Text& text, bool keep_ends) {
  const std::string_view bytes = text.view();
  Items lines;
  for (size_t at = 0; at < bytes.size();) {
    const size_t end = skip_forward(bytes, at, [](char32_t character) { return !is_line_break(character); });
    size_t next = end == bytes.size() ? end : next_character(bytes, end);
    if (bytes.substr(end, 2) == "\r\n") ++next;
    lines.push(text.slice(at, keep_ends ? next : end));
    at = next;
  }
  return lines;
}

Text join(const Items& parts, const Text& separator) {
  Text result;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) result.append(separator);
    append_text(result, parts[i]);
  }
  return result;
}

Text replace(const Text& text, std::string_view old_text, const Text& new_text, int64_t limit) {
  Text result;
  size_t copied = 0;
  size_t found = text.view().find(old_text);
  for (int64_t done = 0; found != kNowhere && done != limit; ++done) {
    result.append(text, copied, found).append(new_text);
    copied = found + old_text.size();
    found = text.view().find(old_text, old_text.empty() ? next_character(text.view(), found) : copied);
  }
  result.append(text, copied, text.size());
  return result;
}

Text capitalize(const Text& text) {
  return change_case(text, [](size_t offset) { return offset == 0 ? Case::title : Case::lower; });
}

Text pad(const Text& text, int64_t width, const Text& fill, Side side) {
  if (count_characters(fill.view()) != 1) fail("the fill must be one character");
  const int64_t room = std::max<int64_t>(width, 0) - count_characters(text.view());
  int64_t before = side == Side::left ? room : 0;
  if (side == Side::both && room > 0) before = room / 2 + (room % 2) * (width % 2);
  return fill.repeated(before).append(text).append(fill.repeated(room - before));
}

bool has_only_case(std::string_view text, bool (*test)(char32_t)) {
  bool cased = false;
  const size_t end = skip_forward(text, 0, [&](char32_t character) {
    cased |= is_cased(character);
    return !is_cased(character) || test(character);
  });
  return cased && end == text.size();
}

}  // namespace treadle::jinja
