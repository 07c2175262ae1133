#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

// Values as text, spelled as Python spells them. Marks carry over.
namespace treadle::jinja {

/// Python's `str`.
Text to_text(const Value& value);
void append_text(Text& out, const Value& value);
/// `value` itself if it is a string, so that markup stays markup.
Value to_string_value(const Value& value);

/// `depth` counts the containers around the value, since a namespace may hold itself.
Text repr(const Value& value, int depth = 0);
std::string real_repr(double value);

/// Escapes for HTML whatever is not markup yet.
Value escape_html(const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator = Text(", ");
  Text key_separator = Text(": ");
};

Text to_json(const Value& value, const JsonStyle& style = {});

}  // namespace treadle::jinja
