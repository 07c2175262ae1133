#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

/// The part of the string between a method's `start` and `end`, its second and third arguments.
Value window(const Call& call) {
  return call.has(1) || call.has(2) ? slice(call.self, call[1], call[2]) : call.self;
}

template <Side kSide>
Value has_affix(const Call& call) {
  const Value part = window(call);
  const auto matches = [text = part.view()](const Value& affix) {
    return kSide == Side::left ? text.starts_with(affix.view()) : text.ends_with(affix.view());
  };
  if (call[0].kind() != Value::Kind::tuple) return matches(call[0]);
  return std::any_of(call[0].items().begin(), call[0].items().end(), matches);
}

template <Side kSide>
Value remove_affix(const Call& call) {
  const Text& text = call.self.text();
  const std::string_view affix = call[0].view();
  const size_t begin = kSide == Side::left && text.view().starts_with(affix) ? affix.size() : 0;
  const size_t cut = kSide == Side::right && text.view().ends_with(affix) ? affix.size() : 0;
  return call.self.with_text(text.slice(begin, text.size() - cut));
}

template <Side kFrom>
size_t search(std::string_view text, std::string_view part) {
  return kFrom == Side::left ? text.find(part) : text.rfind(part);
}

template <Side kFrom>
Value find(const Call& call) {
  const Value part = window(call);
  const size_t found = search<kFrom>(part.view(), call[0].view());
  if (found == kNowhere) return -1;
  const int64_t skipped = call[1].is_none() ? 0 : length(slice(call.self, {}, call[1]));
  return skipped + count_characters(part.view().substr(0, found));
}

template <Side kFrom>
Value index(const Call& call) {
  Value found = find<kFrom>(call);
  if (found.integer() < 0) fail("the string does not contain {}", repr(call[0]).view());
  return found;
}

Value count(const Call& call) {
  const Value part = window(call);
  if (call[0].view().empty()) return length(part) + 1;
  return split(part.text(), call[0]).size() - 1;
}

template <Side kFrom>
Value partition(const Call& call) {
  const Text& text = call.self.text();
  if (call[0].view().empty()) fail("the separator is empty");
  const size_t found = search<kFrom>(text.view(), call[0].view());
  if (found == kNowhere) {
    return kFrom == Side::left ? Value::tuple({call.self, "", ""}) : Value::tuple({"", "", call.self});
  }
  const size_t end = found + call[0].view().size();
  return Value::tuple({text.slice(0, found), text.slice(found, end), text.slice(end, text.size())});
}

template <Side kSide>
Value strip_method(const Call& call) {
  return call.self.with_text(strip(call.self.text(), call[0], kSide));
}

template <Side kFrom>
Value split_method(const Call& call) {
  Items parts = split(call.self.text(), call[0], call.get(1, -1).integer(), kFrom);
  if (!call.self.is_markup()) return parts;
  Items markup;
  for (const Value& part : parts) markup.push(Value::markup(part.text()));
  return markup;
}

template <Side kSide>
Value pad_method(const Call& call) {
  return call.self.with_text(pad(call.self.text(), call[0].integer(), call.get(1, " ").text(), kSide));
}

/// An argument that is about to become part of the method's string.
Value insertion(const Call& call, const Value& value) {
  if (call.self.is_markup()) return escape_html(value);
  if (!value.is_string()) value.fail_expected("a string");
  return value;
}

Value join_method(const Call& call) {
  const Value given = iterate(call[0]);
  Items parts;
  for (const Value& part : given.items()) parts.push(insertion(call, part));
  return call.self.with_text(join(parts, call.self.text()));
}

Value replace_method(const Call& call) {
  const Value new_text = insertion(call, call[1]);
  return call.self.with_text(
      replace(call.self.text(), call[0].view(), new_text.text(), call.get(2, -1).integer()));
}

Value zero_fill(const Call& call) {
  const Text& text = call.self.text();
  const size_t sign = text.view().starts_with('+') || text.view().starts_with('-') ? 1 : 0;
  const Text zeros = Text("0").repeated(std::max<int64_t>(call[0].integer(), 0) - length(call.self));
  return text.slice(0, sign).append(zeros).append(text, sign, text.size());
}

Value expand_tabs(const Call& call) {
  const int64_t tab_size = call.get(0, 8).integer();
  int64_t column = 0;
  return map_characters(call.self.text(), [&](size_t, char32_t character, std::string& out) {
    if (character != '\t') {
      append_utf8(out, character);
      column = character == '\n' || character == '\r' ? 0 : column + 1;
    } else if (tab_size > 0) {
      check_text_size(out.size() + tab_size);
      out.append(tab_size - column % tab_size, ' ');
      column = 0;
    }
  });
}

template <Case kTarget>
Value to_case(const Call& call) {
  return call.self.with_text(change_case(call.self.text(), kTarget));
}

Value title(const Call& call) {
  const std::string_view text = call.self.view();
  return call.self.with_text(change_case(call.self.text(), [&](size_t offset) {
    const bool inside = offset > 0 && is_cased(character_at(text, previous_character(text, offset)));
    return inside ? Case::lower : Case::title;
  }));
}

Value swap_case(const Call& call) {
  return call.self.with_text(change_case(call.self.text(), [&](size_t offset) {
    return is_lower(character_at(call.self.view(), offset)) ? Case::upper : Case::lower;
  }));
}

template <bool (*kTest)(char32_t), bool kIfEmpty = false>
Value consists_of(const Call& call) {
  const std::string_view text = call.self.view();
  return text.empty() ? kIfEmpty : skip_forward(text, 0, kTest) == text.size();
}

bool is_ascii(char32_t character) {
  return character < 0x80;
}

Value is_title(const Call& call) {
  return has_only_case(call.self.view(), is_cased) && title(call) == call.self;
}

Value is_identifier(const Call& call) {
  return consists_of<is_word>(call).truthy() && !is_numeric(character_at(call.self.view(), 0));
}

constexpr auto kMethods = std::to_array<Builtin>({
    {"strip", "chars?", strip_method<Side::both>},
    {"lstrip", "chars?", strip_method<Side::left>},
    {"rstrip", "chars?", strip_method<Side::right>},
    {"split", "sep? maxsplit?", split_method<Side::left>},
    {"rsplit", "sep? maxsplit?", split_method<Side::right>},
    {"splitlines", "keepends?",
     [](const Call& call) -> Value { return split_lines(call.self.text(), call[0].truthy()); }},
    {"partition", "sep", partition<Side::left>},
    {"rpartition", "sep", partition<Side::right>},
    {"startswith", "prefix start? end?", has_affix<Side::left>},
    {"endswith", "suffix start? end?", has_affix<Side::right>},
    {"removeprefix", "prefix", remove_affix<Side::left>},
    {"removesuffix", "suffix", remove_affix<Side::right>},
    {"find", "sub start? end?", find<Side::left>},
    {"rfind", "sub start? end?", find<Side::right>},
    {"index", "sub start? end?", index<Side::left>},
    {"rindex", "sub start? end?", index<Side::right>},
    {"count", "sub start? end?", count},
    {"replace", "old new count?", replace_method},
    {"join", "iterable", join_method},
    {"format", "*", [](const Call& call) { return format_with_braces(call.self, call.arguments); }},
    {"format_map", "mapping",
     [](const Call& call) { return format_with_braces(call.self, {.named = call[0].dict()}); }},
    {"lower", "", to_case<Case::lower>},
    {"upper", "", to_case<Case::upper>},
    {"casefold", "", to_case<Case::folded>},
    {"capitalize", "", [](const Call& call) { return call.self.with_text(capitalize(call.self.text())); }},
    {"title", "", title},
    {"swapcase", "", swap_case},
    {"center", "width fillchar?", pad_method<Side::both>},
    {"ljust", "width fillchar?", pad_method<Side::right>},
    {"rjust", "width fillchar?", pad_method<Side::left>},
    {"zfill", "width", zero_fill},
    {"expandtabs", "tabsize?", expand_tabs},
    {"isalnum", "", consists_of<is_alphanumeric>},
    {"isalpha", "", consists_of<is_letter>},
    {"isascii", "", consists_of<is_ascii, true>},
    {"isdecimal", "", consists_of<is_decimal>},
    {"isdigit", "", consists_of<is_digit>},
    {"isnumeric", "", consists_of<is_numeric>},
    {"isprintable", "", consists_of<is_printable, true>},
    {"isspace", "", consists_of<is_space>},
    {"islower", "", [](const Call& call) -> Value { return has_only_case(call.self.view(), is_lower); }},
    {"isupper", "", [](const Call& call) -> Value { return has_only_case(call.self.view(), is_upper); }},
    {"istitle", "", is_title},
    {"isidentifier", "", is_identifier},
});

}  // namespace

const Builtin* find_string_method(std::string_view name) {
  return find_builtin(kMethods, name);
}

}  // namespace treadle::jinja
