#include "text/jinja/layout.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

constexpr int64_t kPageWidth = 80;

bool is_blank(char32_t character) {
  return character == ' ' || character == '\t';
}

/// Whether the hyphen at `offset` has two letters on each side.
bool joins_words(std::string_view text, size_t offset) {
  int before = 0;
  int after = 0;
  skip_backward(text, offset, [&](char32_t character) { return is_letter(character) && ++before < 2; });
  skip_forward(text, offset + 1, [&](char32_t character) { return is_letter(character) && ++after < 2; });
  return before == 2 && after == 2;
}

/// For each place where a line may end, its offset: around runs of blanks, and after a hyphen between words.
std::vector<size_t> break_points(std::string_view text, bool on_hyphens) {
  std::vector<size_t> points;
  for (size_t at = 1; at < text.size(); ++at) {
    const bool hyphen = on_hyphens && text[at - 1] == '-' && joins_words(text, at - 1);
    if (hyphen || is_blank(text[at - 1]) != is_blank(text[at])) points.push_back(at);
  }
  points.push_back(text.size());
  return points;
}

Value with_sorted_keys(const Value& value) {
  if (value.is_dict()) {
    Dict dict;
    for (const Value& key : sorted(value.dict().keys()))
      dict.set(key, with_sorted_keys(*value.dict().find(key)));
    return dict;
  }
  if (!value.is_list_or_tuple()) return value;
  Items items;
  for (const Value& item : value.items()) items.push(with_sorted_keys(item));
  return {std::move(items), value.kind()};
}

int64_t repr_width(const Value& value) {
  return count_characters(repr(value).view());
}

/// Cuts a string after line ends and white space into literals that fit `room`; the last leaves `reserve`.
Items literals(const Text& text, int64_t room, int64_t reserve) {
  Items pieces;
  const Items lines = split_lines(text, true);
  for (size_t i = 0; i < lines.size(); ++i) {
    const Text& line = lines[i].text();
    size_t begin = 0;
    for (size_t at = 0; at < line.size();) {
      const size_t word_end =
          skip_forward(line.view(), at, [](char32_t character) { return !is_space(character); });
      const size_t end = skip_forward(line.view(), word_end, is_space);
      const bool final = i + 1 == lines.size() && end == line.size();
      if (at > begin && repr_width(line.slice(begin, end)) > room - (final ? reserve : 0)) {
        pieces.push(repr(line.slice(std::exchange(begin, at), at)));
      }
      at = end;
    }
    pieces.push(repr(line.slice(begin, line.size())));
  }
  return pieces;
}

Text new_line(int64_t column) {
  return Text("\n").append(Text(" ").repeated(column));
}

/// Writes a value that starts at `column` and is followed by `reserve` more characters on its last line.
void write_pretty(Text& out, const Value& value, int64_t column, int64_t reserve) {
  const bool divisible = value.is_dict() || value.is_list_or_tuple() || (value.is_string() && value.truthy());
  if (!divisible || repr_width(value) <= kPageWidth - column - reserve) {
    out.append(repr(value));
  } else if (value.is_string()) {
    const int64_t bracket = column == 0 ? 1 : 0;
    const Items pieces = literals(value.text(), kPageWidth - column - bracket, reserve + bracket);
    const bool bracketed = column == 0 && pieces.size() > 1;
    out.append(bracketed ? "(" : "")
        .append(join(pieces, new_line(column + bracket)))
        .append(bracketed ? ")" : "");
  } else {
    const Value all = iterate(value);
    const Items& members = all.items();
    std::string_view brackets = value.is_dict() ? "{}" : "[]";
    if (value.kind() == Value::Kind::tuple) brackets = members.size() == 1 ? "(,)" : "()";
    out.append(brackets.substr(0, 1));
    for (size_t i = 0; i < members.size(); ++i) {
      if (i > 0) out.append(",").append(new_line(column + 1));
      const Text label = value.is_dict() ? repr(members[i]).append(": ") : Text();
      write_pretty(out.append(label), value.is_dict() ? *value.dict().find(members[i]) : members[i],
                   column + 1 + count_characters(label.view()),
                   i + 1 == members.size() ? reserve + std::ssize(brackets) - 1 : 1);
    }
    out.append(brackets.substr(1));
  }
}

}  // namespace

Items wrap(const Text& paragraph, const WrapStyle& style) {
  if (style.width < 1) fail("wordwrap's width must be above zero");
  const std::string_view text = paragraph.view();
  const std::vector<size_t> points = break_points(text, style.break_on_hyphens);
  const auto advance = [&](size_t from) { return from + character_offset(text.substr(from), style.width); };
  Items lines;
  for (size_t begin = 0; begin < text.size();) {
    if (!lines.empty()) begin = skip_forward(text, begin, is_blank);
    const size_t limit = advance(begin);
    const auto beyond = std::upper_bound(points.begin(), points.end(), limit);
    size_t end = beyond == points.begin() ? begin : std::max(begin, beyond[-1]);
    const bool long_word = beyond != points.end() && advance(end) < *beyond;
    if (long_word && style.break_long_words) {
      const size_t hyphen = style.break_on_hyphens ? text.substr(end, limit - end).rfind('-') : 0;
      end = hyphen == 0 || hyphen == std::string_view::npos ? limit : end + hyphen + 1;
    } else if (long_word && end == begin) {
      end = *beyond;
    }
    // A word that is cut where the line is already full leaves the blanks before it in place.
    const bool keeps_blanks =
        long_word && style.break_long_words && beyond != points.begin() && beyond[-1] == limit;
    const size_t kept = keeps_blanks ? end : skip_backward(text, end, is_blank);
    if (kept > begin) lines.push(paragraph.slice(begin, kept));
    begin = end;
  }
  return lines;
}

Text pretty_print(const Value& value) {
  Text out;
  write_pretty(out, with_sorted_keys(value), 0, 0);
  return out;
}

}  // namespace treadle::jinja
