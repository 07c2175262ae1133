#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace treadle {

/// One way in which models write tool calls. A call is
///
///     section_open  call_open  name  header  name_close  body  call_close  section_close
///
/// The texts are exactly as a model should write them; reading disregards their white space.
struct ToolFormat {
  enum class Body : uint8_t {
    json,          ///< The arguments as an object.
    keywords,      ///< `(key=value, ...)`
    tags,          ///< `key_open key key_close padding value padding value_close` for each argument.
    call_object,   ///< One object with both the name and the arguments, under their keys.
    keyed_object,  ///< One object, whose only key is the name.
  };
  /// What stands between the name and `name_close`.
  enum class Header : uint8_t { none, counter, id, fixed };

  std::string_view name;  ///< As `tool_parser_type` gives it. A model may use any format of that name.
  Body body = Body::json;
  std::string_view section_open;
  std::string_view call_open;
  Header header = Header::none;
  std::string_view header_text;  ///< The whole of a fixed header, and the start of another.
  std::string_view name_close;
  std::string_view call_close;
  std::string_view section_close;
  std::string_view separator;   ///< Between calls.
  bool shares_section = false;  ///< Whether one section holds all the calls, or each has its own.
  bool one_call = false;        ///< The model's turn ends with its call.
  /// Ordinary text may look the same, so it counts only at the start of a message and with a declared name.
  bool is_bare = false;

  std::string_view name_key = "name";
  std::string_view arguments_key = "arguments";
  std::string_view raw_quote;  ///< If set, it encloses strings, which have no escapes, and keys are bare.

  std::string_view key_open;
  std::string_view key_close;
  std::string_view json_key_close;  ///< If set, it announces a value that is no string.
  std::string_view padding;
  std::string_view value_close;

  std::string_view turn_end;  ///< The model writes this when it awaits the results.
  std::string_view hint;      ///< Gives the format away in a template that does not write calls.

  bool has_name_in_body() const { return body == Body::call_object || body == Body::keyed_object; }
  /// The first text of a call.
  std::string_view opener() const;
};

std::span<const ToolFormat> tool_formats();

/// The formats of one name, of which there is at least one. Throws for an unknown name.
std::vector<const ToolFormat*> tool_formats_named(std::string_view name);
/// This format, followed by the others of its name.
std::vector<const ToolFormat*> tool_formats_like(const ToolFormat& format);

struct WrittenCall {
  std::string id;
  std::string name;
  Json arguments;  ///< An object.
};

std::string write_calls(const ToolFormat& format, std::span<const WrittenCall> calls);

}  // namespace treadle
