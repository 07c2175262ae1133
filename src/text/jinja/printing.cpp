#include "text/jinja/printing.h"

#include <array>
#include <cmath>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

using Kind = Value::Kind;

constexpr int kMaxReprDepth = 700;

void append_python_escape(std::string& out, char32_t character) {
  const auto code = static_cast<uint32_t>(character);
  if (const size_t index = std::u32string_view(U"\t\n\r").find(character); index < 3) {
    out += {'\\', "tnr"[index]};
  } else if (code <= 0xFF) {
    out += fmt::format("\\x{:02x}", code);
  } else if (code <= 0xFFFF) {
    out += fmt::format("\\u{:04x}", code);
  } else {
    out += fmt::format("\\U{:08x}", code);
  }
}

Text string_repr(const Text& text) {
  const bool use_double =
      text.text.find('\'') != std::string::npos && text.text.find('"') == std::string::npos;
  const std::string_view quote = use_double ? "\"" : "'";
  Text result(quote);
  result.append(map_characters(text, [&](size_t, char32_t character, std::string& out) {
    if (character == '\\' || character == static_cast<char32_t>(quote[0])) out += '\\';
    is_printable(character) ? append_utf8(out, character) : append_python_escape(out, character);
  }));
  return result.append(quote);
}

Text items_repr(const Value& value, int depth) {
  const Items& items = value.items();
  const bool tuple = value.kind() == Kind::tuple;
  Text out(tuple ? "(" : "[");
  for (size_t i = 0; i < items.size(); ++i) out.append(i > 0 ? ", " : "").append(repr(items[i], depth + 1));
  out.append(tuple && items.size() == 1 ? "," : "").append(tuple ? ")" : "]");
  return out;
}

Text dict_repr(const Dict& dict, int depth) {
  Text out("{");
  for (const auto& [key, member] : dict) {
    out.append(out.size() > 1 ? ", " : "").append(repr(key, depth + 1));
    out.append(": ").append(repr(member, depth + 1));
  }
  out.append("}");
  return out;
}

void append_ascii_json(size_t /*offset*/, char32_t character, std::string& out) {
  const auto code = static_cast<uint32_t>(character);
  if (code < 0x7F) {
    out += static_cast<char>(code);
  } else if (code <= 0xFFFF) {
    out += fmt::format("\\u{:04x}", code);
  } else {
    out += fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FFU));
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value, int depth) {
    if (value.is_string()) {
      write_string(value.text());
    } else if (value.is_list_or_tuple()) {
      write_members("[]", value.items(), depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (value.is_dict()) {
      const Items keys = style_.sort_keys ? sorted(value.dict().keys()) : value.dict().keys();
      write_members("{}", keys, depth, [&](const Value& key) {
        write_string(key.is_string() ? key.text() : Text(scalar(key)));
        out_.append(style_.key_separator);
        write(*value.dict().find(key), depth + 1);
      });
    } else {
      out_.append(scalar(value));
    }
  }

  Text take() { return std::move(out_); }

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.kind() == Kind::boolean) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.fail_expected("a value that JSON can hold");
    return value.is_integer() ? std::to_string(value.integer()) : Json(value.number()).dump();
  }

  void write_string(const Text& text) {
    Text escaped;
    text.for_each_run([&](std::string_view run, bool marked) {
      std::string quoted;
      append_json_string(quoted, run);
      escaped.append(std::string_view(quoted).substr(1, quoted.size() - 2), marked);
    });
    if (style_.ensure_ascii) escaped = map_characters(escaped, append_ascii_json);
    out_.append("\"").append(escaped).append("\"");
  }

  template <typename Write>
  void write_members(std::string_view brackets, const Items& members, int depth, Write write_member) {
    out_.append(brackets.substr(0, 1));
    for (size_t i = 0; i < members.size(); ++i) {
      if (i > 0) out_.append(style_.item_separator);
      new_line(depth + 1);
      write_member(members[i]);
    }
    if (!members.empty()) new_line(depth);
    out_.append(brackets.substr(1));
  }

  void new_line(int depth) {
    if (style_.indent) out_.append("\n").append(style_.indent->repeated(depth));
  }

  const JsonStyle& style_;
  Text out_;
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is_string()) return value.text();
  return value.is_undefined() ? Text() : repr(value);
}

void append_text(Text& out, const Value& value) {
  value.is_string() ? out.append(value.text()) : out.append(to_text(value));
}

Value to_string_value(const Value& value) {
  return value.is_string() ? value : Value(to_text(value));
}

std::string real_repr(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return Json(value).dump();
}

Text repr(const Value& value, int depth) {
  if (depth > kMaxReprDepth) fail("a value is nested too deeply to be printed");
  switch (value.kind()) {
    case Kind::undefined:
      return Text("Undefined");
    case Kind::none:
      return Text("None");
    case Kind::boolean:
      return Text(value.truthy() ? "True" : "False");
    case Kind::integer:
      return Text(std::to_string(value.integer()));
    case Kind::real:
      return Text(real_repr(value.number()));
    case Kind::string:
      if (value.is_markup()) return Text("Markup(").append(string_repr(value.text())).append(")");
      return string_repr(value.text());
    case Kind::list:
    case Kind::tuple:
      return items_repr(value, depth);
    case Kind::range:
      return Text(value.items().label);
    case Kind::view:
      return Text(value.items().label).append("(").append(items_repr(value, depth)).append(")");
    case Kind::generator:
      return Text("<generator object>");
    case Kind::dict:
      return dict_repr(value.dict(), depth);
    case Kind::object:
      break;
  }
  return value.object()->repr(depth + 1);
}

Value escape_html(const Value& value) {
  if (value.is_markup()) return value;
  return Value::markup(map_characters(to_text(value), [](size_t, char32_t character, std::string& out) {
    static constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t index = std::u32string_view(U"&<>'\"").find(character);
    if (index < kEntities.size()) {
      out += kEntities[index];
    } else {
      append_utf8(out, character);
    }
  }));
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return writer.take();
}

}  // namespace treadle::jinja
