#include "text/jinja/formatting.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/attributes.h"
#include "text/jinja/numbers.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_one_of(char c, std::string_view choices) {
  return choices.find(c) != kNowhere;
}

struct Cursor {
  std::string_view text;
  size_t at = 0;

  /// Steps over the next character if it is one of `choices`, and returns it; otherwise returns 0.
  char take(std::string_view choices) {
    return at < text.size() && is_one_of(text[at], choices) ? text[at++] : '\0';
  }

  /// -1 when no digit follows.
  int64_t take_number() {
    int64_t number = -1;
    while (const char digit = take("0123456789")) {
      number = std::max<int64_t>(number, 0) * 10 + (digit - '0');
      check_text_size(number);
    }
    return number;
  }

  std::string_view take_until(std::string_view stops) {
    const size_t begin = at;
    at = std::min(text.find_first_of(stops, at), text.size());
    return text.substr(begin, at - begin);
  }
};

/// How to write one value. A character is 0, and a number -1, where the pattern leaves it out.
struct Spec {
  Text fill = Text(" ");
  char align = 0;
  char sign = 0;
  bool alternate = false;
  int64_t width = -1;
  char grouping = 0;
  int64_t precision = -1;
  char type = 0;
};

Text pad(std::string_view prefix, const Text& body, const Spec& spec, char default_align) {
  const char align = spec.align != 0 ? spec.align : default_align;
  const int64_t room = spec.width - count_characters(prefix) - count_characters(body.view());
  const int64_t before = align == '<' ? 0 : room / (align == '^' ? 2 : 1);
  Text result(align == '=' ? prefix : "");
  result.append(spec.fill.repeated(before)).append(align == '=' ? "" : prefix).append(body);
  return result.append(spec.fill.repeated(room - before));
}

std::string integer_digits(int64_t value, const Spec& spec) {
  const uint64_t magnitude = value < 0 ? 0 - static_cast<uint64_t>(value) : value;
  const std::string pattern = {'{', ':', spec.type == 0 || spec.type == 'n' ? 'd' : spec.type, '}'};
  const std::string digits = fmt::format(fmt::runtime(pattern), magnitude);
  return Text("0").repeated(spec.precision - std::ssize(digits)).text + digits;
}

std::string real_digits(double magnitude, const Spec& spec) {
  if (spec.type == 0 && spec.precision < 0) return real_repr(magnitude);
  if (spec.type == '%') return real_digits(magnitude * 100, {.precision = spec.precision, .type = 'f'}) + "%";
  const char type = spec.type == 0 || spec.type == 'n' ? 'g' : spec.type;
  if (!is_one_of(type, "eEfFgG")) fail("the format '{}' does not suit this number", type);
  const int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  const std::string pattern = fmt::format("{{:{}.{}{}}}", spec.alternate ? "#" : "", precision, type);
  const std::string digits = fmt::format(fmt::runtime(pattern), magnitude);
  return spec.type == 0 && digits.find_first_of(".en") == kNowhere ? digits + ".0" : digits;
}

std::string group_digits(std::string_view digits, char separator, bool decimal) {
  const size_t whole =
      decimal ? std::min(digits.find_first_not_of("0123456789"), digits.size()) : digits.size();
  std::string result;
  for (size_t i = 0; i < digits.size(); ++i) {
    if (i > 0 && i < whole && (whole - i) % (decimal ? 3 : 4) == 0) result += separator;
    result += digits[i];
  }
  return result;
}

Text format_text(const Text& text, const Spec& spec) {
  const size_t end = spec.precision < 0 ? text.size() : character_offset(text.view(), spec.precision);
  return pad("", text.slice(0, end), spec, '<');
}

Text format_number(const Value& value, const Spec& spec) {
  if (spec.type == 'c') {
    if (value.integer() < 0 || value.integer() > 0x10FFFF) fail("{} is not a character", value.integer());
    std::string character;
    append_utf8(character, static_cast<char32_t>(value.integer()));
    return pad("", Text(character), spec, '>');
  }
  const bool decimal = !is_one_of(spec.type, "boxX");
  const bool whole = value.is_integer() && !is_one_of(spec.type, "eEfFgG%");
  std::string digits =
      whole ? integer_digits(value.integer(), spec) : real_digits(std::abs(value.number()), spec);
  if (spec.grouping != 0) digits = group_digits(digits, spec.grouping, decimal);
  std::string prefix;
  if (std::signbit(value.number())) {
    prefix = "-";
  } else if (is_one_of(spec.sign, "+ ")) {
    prefix = spec.sign;
  }
  if (spec.alternate && !decimal) prefix += {'0', spec.type};
  return pad(prefix, Text(digits), spec, '>');
}

class PercentFormatter {
 public:
  PercentFormatter(const Value& pattern, const Value& values)
      : pattern_(pattern),
        values_(values),
        queue_(values.kind() == Value::Kind::tuple ? values : Value::tuple({values})),
        cursor_{pattern.view()} {}

  Value run() {
    Text out;
    while (cursor_.at < cursor_.text.size()) {
      const size_t begin = cursor_.at;
      cursor_.take_until("%");
      out.append(pattern_.text(), begin, cursor_.at);
      if (cursor_.take("%") == 0) break;
      out.append(cursor_.take("%") != 0 ? pattern_.text().slice(cursor_.at - 1, cursor_.at) : field());
    }
    const bool may_go_unused =
        values_.is_dict() || values_.is_undefined() || values_.kind() == Value::Kind::list;
    if (used_ < queue_.items().size() && !may_go_unused) fail("the format has fewer fields than values");
    return pattern_.with_text(std::move(out));
  }

 private:
  const Value& next_value() {
    if (used_ == queue_.items().size()) fail("the format has more fields than values");
    return queue_.items()[used_++];
  }

  int64_t number() {
    if (cursor_.take("*") == 0) return cursor_.take_number();
    const int64_t given = next_value().integer();
    check_text_size(given);
    return given;
  }

  Spec spec() {
    Spec spec{.align = '>'};
    bool zeros = false;
    while (const char flag = cursor_.take("-+ #0")) {
      if (flag == '-') spec.align = '<';
      if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
      spec.alternate |= flag == '#';
      zeros |= flag == '0';
    }
    spec.width = number();
    if (cursor_.take(".") != 0) spec.precision = std::max<int64_t>(number(), 0);
    cursor_.take("hlL");
    spec.type = cursor_.take("srcdiuoxXeEfFgG");
    if (spec.type == 0) fail("the format has a '%' field of an unknown type");
    if (zeros && spec.align == '>' && !is_one_of(spec.type, "src")) {
      spec.fill = Text("0");
      spec.align = '=';
    }
    return spec;
  }

  Text field() {
    const Value* named = nullptr;
    if (cursor_.take("(") != 0) {
      const Value key = cursor_.take_until(")");
      cursor_.take(")");
      named = values_.dict().find(key);
      if (named == nullptr) Value::undefined(key).require_defined();
    }
    Spec how = spec();
    Value value = named != nullptr ? *named : next_value();
    if (how.type == 'r') value = repr(value);
    if (is_one_of(how.type, "sr") || (how.type == 'c' && value.is_string())) {
      return format_text(to_text(pattern_.is_markup() ? escape_html(value) : value), how);
    }
    if (is_one_of(how.type, "diu")) {
      how.type = 'd';
      if (!value.is_integer()) value = truncate_to_integer(value.number());
    }
    return format_number(value, how);
  }

  const Value& pattern_;
  const Value& values_;
  Value queue_;
  size_t used_ = 0;
  Cursor cursor_;
};

Spec parse_brace_spec(const Text& text, bool for_number) {
  Spec spec;
  Cursor cursor{text.view()};
  const size_t second = next_character(text.view(), 0);
  const bool has_fill = second < text.size() && is_one_of(text.text[second], "<>=^");
  if (has_fill) {
    spec.fill = text.slice(0, second);
    cursor.at = second;
  }
  spec.align = cursor.take("<>=^");
  spec.sign = cursor.take("+- ");
  spec.alternate = cursor.take("#") != 0;
  if (cursor.take("0") != 0 && !has_fill) {
    spec.fill = Text("0");
    if (spec.align == 0 && for_number) spec.align = '=';
  }
  spec.width = cursor.take_number();
  spec.grouping = cursor.take(",_");
  if (cursor.take(".") != 0) spec.precision = cursor.take_number();
  spec.type = cursor.take(for_number ? "bcdeEfFgGnoxX%" : "s");
  if (cursor.at < text.size()) fail("the format '{}' does not suit its value", text.view());
  return spec;
}

class BraceFormatter {
 public:
  BraceFormatter(const Arguments& arguments, bool escapes) : arguments_(arguments), escapes_(escapes) {}

  Text expand(const Text& pattern, int depth) {
    if (depth > 2) fail("the format's fields are nested too deeply");
    Text out;
    Cursor cursor{pattern.view()};
    while (true) {
      const size_t begin = cursor.at;
      cursor.take_until("{}");
      out.append(pattern, begin, cursor.at);
      const char brace = cursor.take("{}");
      if (brace == 0) return out;
      if (cursor.take({&brace, 1}) != 0) {
        out.append(pattern, cursor.at - 1, cursor.at);
        continue;
      }
      const size_t start = cursor.at;
      for (int open = 1; open > 0;) {
        cursor.take_until("{}");
        const char next = cursor.take("{}");
        if (next == 0 || brace == '}') fail("the format has an unmatched '{}'", brace);
        open += next == '{' ? 1 : -1;
      }
      const Value written = field(pattern.slice(start, cursor.at - 1), depth);
      out.append((escapes_ ? escape_html(written) : written).text());
    }
  }

 private:
  Value argument(Cursor& cursor) {
    const int64_t given = cursor.take_number();
    if (const Value name = cursor.take_until(".[!:"); name.truthy()) {
      const Value* found = arguments_.named.find(name);
      if (found == nullptr) fail("the format names '{}', which is not given", name.view());
      return *found;
    }
    const size_t index = given < 0 ? automatic_++ : given;
    if (index >= arguments_.positional.size()) fail("the format has more fields than values");
    return arguments_.positional[index];
  }

  Value field(const Text& text, int depth) {
    Cursor cursor{text.view()};
    Value value = argument(cursor);
    while (const char access = cursor.take(".[")) {
      const std::string_view name = cursor.take_until(access == '.' ? ".[!:" : "]");
      cursor.take("]");
      value = access == '.' ? get_attribute(value, name) : get_item(value, index_or_name(name));
    }
    if (cursor.take("!") != 0) value = cursor.take("rs") == 'r' ? repr(value) : to_text(value);
    cursor.take(":");
    const Text spec = expand(text.slice(cursor.at, text.size()), cursor.at < text.size() ? depth + 1 : 0);
    if (spec.empty()) return to_string_value(value);
    if (value.is_number()) return format_number(value, parse_brace_spec(spec, true));
    return format_text(value.text(), parse_brace_spec(spec, false));
  }

  const Arguments& arguments_;
  bool escapes_;
  size_t automatic_ = 0;
};

}  // namespace

Value format_with_percent(const Value& pattern, const Value& values) {
  return PercentFormatter(pattern, values).run();
}

Value format_with_braces(const Value& pattern, const Arguments& arguments) {
  return pattern.with_text(BraceFormatter(arguments, pattern.is_markup()).expand(pattern.text(), 0));
}

}  // namespace treadle::jinja
