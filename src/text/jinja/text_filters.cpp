// Filters that work on a value's text.

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/layout.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

Value call_method(std::string_view name, const Value& self, std::vector<Value> arguments = {}) {
  return (*find_string_method(name))(to_string_value(self), {.positional = std::move(arguments)});
}

// Unlike str.title, a word starts only after white space, a hyphen or an opening bracket.
Value title(const Call& call) {
  const Text text = to_text(call.self);
  return change_case(text, [&](size_t offset) {
    const char32_t before =
        offset == 0 ? U' ' : character_at(text.view(), previous_character(text.view(), offset));
    const bool starts =
        is_space(before) || std::u32string_view(U"-({[<").find(before) != std::u32string_view::npos;
    return starts ? Case::upper : Case::lower;
  });
}

Value replace_filter(const Call& call) {
  const int64_t limit = call[2].is_none() ? -1 : call[2].integer();
  return replace(to_text(call.self), to_text(call[0]).view(), to_text(call[1]), limit);
}

Value format(const Call& call) {
  const auto& [positional, named] = call.arguments;
  if (!positional.empty() && named.size() > 0) fail("format takes named or unnamed values, not both");
  const Value values = named.size() > 0 ? Value(named) : Value(Items(positional), Value::Kind::tuple);
  return format_with_percent(to_string_value(call.self), values);
}

Value indent(const Call& call) {
  const Text prefix = call[0].is_string() ? call[0].text() : Text(" ").repeated(call.get(0, 4).integer());
  const Items lines = split_lines(Text(call.self.text()).append("\n"));
  Text result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    if (i == 0 ? call[1].truthy() : call[2].truthy() || lines[i].truthy()) result.append(prefix);
    result.append(lines[i].text());
  }
  return call.self.with_text(std::move(result));
}

Value truncate(const Call& call) {
  const int64_t limit = call.get(0, 255).integer();
  const Value ending = call.get(2, "...");
  const int64_t leeway = call[3].is_none() ? 5 : call[3].integer();
  if (limit < length(ending) || leeway < 0) fail("truncate's length is too short or its leeway is negative");
  if (length(call.self) - leeway <= limit) return call.self;
  Value kept = slice(call.self, 0, limit - length(ending));
  if (!call[1].truthy()) kept = call_method("rsplit", kept, {" ", 1}).items()[0];
  return calculate(Operator::add, kept, ending);
}

Value word_count(const Call& call) {
  int64_t words = 0;
  bool inside = false;
  skip_forward(to_text(call.self).view(), 0, [&](char32_t character) {
    if (!std::exchange(inside, is_word(character)) && inside) ++words;
    return true;
  });
  return words;
}

Value word_wrap(const Call& call) {
  const WrapStyle style = {.width = call.get(0, 79).integer(),
                           .break_long_words = call.get(1, true).truthy(),
                           .break_on_hyphens = call.get(3, true).truthy()};
  const Text newline = call[2].is_none() ? Text("\n") : call[2].text();
  Items paragraphs;
  for (const Value& line : split_lines(call.self.text()))
    paragraphs.push(join(wrap(line.text(), style), newline));
  return join(paragraphs, newline);
}

Text without_spans(const Text& text, std::string_view opener, std::string_view closer) {
  Text result;
  size_t at = 0;
  while (true) {
    const size_t begin = text.view().find(opener, at);
    const size_t end = text.view().find(closer, begin);
    if (end == std::string_view::npos) return result.append(text, at, text.size());
    result.append(text, at, begin);
    at = end + closer.size();
  }
}

Value strip_tags(const Call& call) {
  constexpr auto kEntities =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"&lt;", "<"},
                                                                    {"&gt;", ">"},
                                                                    {"&quot;", "\""},
                                                                    {"&#34;", "\""},
                                                                    {"&#39;", "'"},
                                                                    {"&nbsp;", "\u00a0"},
                                                                    {"&amp;", "&"}});
  Text text =
      join(split(without_spans(without_spans(to_text(call.self), "<!--", "-->"), "<", ">")), Text(" "));
  const bool marked = !text.untrusted.empty();
  for (const auto& [entity, character] : kEntities) text = replace(text, entity, Text(character, marked));
  return text;
}

Text percent_encode(const Value& value, bool in_query) {
  return map_characters(to_text(value), [&](size_t, char32_t character, std::string& out) {
    const std::u32string_view punctuation = in_query ? U".-~" : U".-~/";
    if ((character < 0x80 && is_word(character)) ||
        punctuation.find(character) != std::u32string_view::npos) {
      out += static_cast<char>(character);
    } else if (in_query && character == ' ') {
      out += '+';
    } else {
      std::string bytes;
      append_utf8(bytes, character);
      for (const char byte : bytes) out += fmt::format("%{:02X}", static_cast<unsigned char>(byte));
    }
  });
}

Value url_encode(const Call& call) {
  if (call.self.is_string() || !is_iterable(call.self)) return percent_encode(call.self, false);
  const Value pairs = call.self.is_dict() ? call.self.dict().pairs() : iterate(call.self);
  Items fields;
  for (const Value& pair : pairs.items()) {
    if (pair.items().size() != 2) fail("urlencode takes a string, a dict or pairs");
    fields.push(
        percent_encode(pair.items()[0], true).append("=").append(percent_encode(pair.items()[1], true)));
  }
  return join(fields, Text("&"));
}

Value xml_attributes(const Call& call) {
  Text result;
  for (const auto& [key, value] : call.self.dict()) {
    if (value.is_none() || value.is_undefined()) continue;
    if (key.view().find_first_of(" \t\n\r\f\v/>=") != std::string_view::npos) {
      fail("{} cannot name an XML attribute", repr(key).view());
    }
    if (!result.empty() || call.get(0, true).truthy()) result.append(" ");
    result.append(escape_html(key).text()).append("=\"").append(escape_html(value).text()).append("\"");
  }
  return result;
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"trim", "chars?", [](const Call& call) { return call_method("strip", call.self, {call[0]}); }},
    {"lower", "", [](const Call& call) { return call_method("lower", call.self); }},
    {"upper", "", [](const Call& call) { return call_method("upper", call.self); }},
    {"capitalize", "", [](const Call& call) { return call_method("capitalize", call.self); }},
    {"center", "width?",
     [](const Call& call) { return call_method("center", call.self, {call.get(0, 80)}); }},
    {"title", "", title},
    {"replace", "old new count?", replace_filter},
    {"format", "*", format},
    {"indent", "width? first? blank?", indent},
    {"truncate", "length? killwords? end? leeway?", truncate},
    {"wordcount", "", word_count},
    {"wordwrap", "width? break_long_words? wrapstring? break_on_hyphens?", word_wrap},
    {"pprint", "", [](const Call& call) -> Value { return pretty_print(call.self); }},
    {"striptags", "", strip_tags},
    {"urlencode", "", url_encode},
    {"xmlattr", "autospace?", xml_attributes},
});

}  // namespace

std::span<const Builtin> text_filters() {
  return kFilters;
}

}  // namespace treadle::jinja
