#include "text/reply/tool_format.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/jinja/printing.h"
#include "text/reply/markers.h"

namespace treadle {
namespace {

using enum ToolFormat::Body;
using Header = ToolFormat::Header;

constexpr ToolFormat dsml(std::string_view section_open, std::string_view section_close) {
  return {.name = "deepseek",
          .body = tags,
          .section_open = section_open,
          .call_open = "<｜DSML｜invoke name=\"",
          .name_close = "\">\n",
          .call_close = "</｜DSML｜invoke>\n",
          .section_close = section_close,
          .shares_section = true,
          .key_open = "<｜DSML｜parameter name=\"",
          .key_close = R"(" string="true">)",
          .json_key_close = R"(" string="false">)",
          .value_close = "</｜DSML｜parameter>\n"};
}

constexpr ToolFormat qwen_xml(std::string_view section_open) {
  return {.name = "qwen3_coder",
          .body = tags,
          .section_open = section_open,
          .call_open = "<function=",
          .name_close = ">\n",
          .call_close = "</function>",
          .section_close = "\n</tool_call>",
          .separator = "\n",
          .key_open = "<parameter=",
          .key_close = ">",
          .padding = "\n",
          .value_close = "</parameter>\n"};
}

constexpr ToolFormat harmony(std::string_view call_open, std::string_view header, bool is_bare = false) {
  return {.name = "harmony",
          .call_open = call_open,
          .header = Header::fixed,
          .header_text = header,
          .name_close = "<|message|>",
          .one_call = true,
          .is_bare = is_bare,
          .turn_end = "<|call|>"};
}

constexpr ToolFormat json_list(std::string_view name, std::string_view open, std::string_view close,
                               ToolFormat::Body body = call_object) {
  return {.name = name,
          .body = body,
          .section_open = open,
          .section_close = close,
          .separator = ", ",
          .shares_section = true};
}

constexpr ToolFormat llama3(std::string_view section_open) {
  return {.name = "llama3",
          .body = call_object,
          .section_open = section_open,
          .one_call = true,
          .is_bare = section_open.empty(),
          .arguments_key = "parameters",
          .turn_end = "<|eom_id|>"};
}

// Where a template fits several formats, the first one counts.
constexpr std::array kFormats = {
    ToolFormat{.name = "minimax_m2",
               .body = tags,
               .section_open = "<minimax:tool_call>\n",
               .call_open = "<invoke name=\"",
               .name_close = "\">\n",
               .call_close = "</invoke>\n",
               .section_close = "</minimax:tool_call>",
               .shares_section = true,
               .key_open = "<parameter name=\"",
               .key_close = "\">",
               .value_close = "</parameter>\n",
               .hint = "<minimax:tool_call>"},
    ToolFormat{.name = "gemma4",
               .call_open = "<|tool_call>call:",
               .call_close = "<tool_call|>",
               .raw_quote = "<|\"|>",
               .turn_end = "<|tool_response>",
               .hint = "<|tool_call>"},
    ToolFormat{.name = "function_gemma",
               .call_open = "<start_function_call>call:",
               .call_close = "<end_function_call>",
               .raw_quote = "<escape>",
               .turn_end = "<start_function_response>",
               .hint = "<start_function_call>"},
    ToolFormat{.name = "longcat",
               .body = tags,
               .call_open = "<longcat_tool_call>",
               .name_close = "\n",
               .call_close = "</longcat_tool_call>",
               .separator = "\n",
               .key_open = "<longcat_arg_key>",
               .key_close = "</longcat_arg_key>\n<longcat_arg_value>",
               .value_close = "</longcat_arg_value>\n",
               .hint = "<longcat_tool_call>"},
    ToolFormat{.name = "longcat",
               .body = call_object,
               .call_open = "<longcat_tool_call>\n",
               .call_close = "\n</longcat_tool_call>",
               .separator = "\n"},
    ToolFormat{.name = "glm47",
               .body = tags,
               .call_open = "<tool_call>",
               .call_close = "</tool_call>",
               .key_open = "<arg_key>",
               .key_close = "</arg_key><arg_value>",
               .value_close = "</arg_value>",
               .hint = "<arg_key>"},
    ToolFormat{.name = "glm47",
               .body = tags,
               .call_open = "<tool_call>",
               .name_close = "\n",
               .call_close = "</tool_call>",
               .separator = "\n",
               .key_open = "<arg_key>",
               .key_close = "</arg_key>\n<arg_value>",
               .value_close = "</arg_value>\n"},
    ToolFormat{.name = "pythonic",
               .body = keywords,
               .section_open = "<|tool_call_start|>[",
               .section_close = "]<|tool_call_end|>",
               .separator = ", ",
               .shares_section = true,
               .hint = "List of tools: "},
    ToolFormat{.name = "pythonic",
               .body = keywords,
               .section_open = "<function_calls>",
               .section_close = "</function_calls>",
               .separator = "\n",
               .shares_section = true},
    qwen_xml("<tool_call>\n"),
    ToolFormat{.name = "kimi_k2",
               .section_open = "<|tool_calls_section_begin|>",
               .call_open = "<|tool_call_begin|>functions.",
               .header = Header::counter,
               .header_text = ":",
               .name_close = "<|tool_call_argument_begin|>",
               .call_close = "<|tool_call_end|>",
               .section_close = "<|tool_calls_section_end|>",
               .shares_section = true,
               .hint = "<|tool_calls_section_begin|>"},
    json_list("apertus", "<|tools_prefix|>[", "]<|tools_suffix|>", keyed_object),
    json_list("apertus", "<|tools_prefix|>", "<|tools_suffix|>", keyed_object),
    ToolFormat{
        .name = "mistral", .call_open = "[TOOL_CALLS]", .name_close = "[ARGS]", .hint = "[TOOL_CALLS]"},
    ToolFormat{.name = "mistral",
               .call_open = "[TOOL_CALLS]",
               .header = Header::id,
               .header_text = "[CALL_ID]",
               .name_close = "[ARGS]"},
    json_list("mistral", "[TOOL_CALLS][", "]"),
    json_list("mistral", "[TOOL_CALLS] [", "]"),
    ToolFormat{.name = "deepseek",
               .section_open = "<｜tool▁calls▁begin｜>",
               .call_open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
               .name_close = "\n```json\n",
               .call_close = "\n```<｜tool▁call▁end｜>",
               .section_close = "<｜tool▁calls▁end｜>",
               .separator = "\n",
               .shares_section = true,
               .hint = "<｜tool▁calls▁begin｜>"},
    ToolFormat{.name = "deepseek",
               .section_open = "<｜tool▁calls▁begin｜>",
               .call_open = "<｜tool▁call▁begin｜>",
               .name_close = "<｜tool▁sep｜>",
               .call_close = "<｜tool▁call▁end｜>",
               .section_close = "<｜tool▁calls▁end｜>",
               .shares_section = true},
    dsml("<｜DSML｜function_calls>\n", "</｜DSML｜function_calls>"),
    dsml("<｜DSML｜tool_calls>\n", "</｜DSML｜tool_calls>"),
    harmony("<|channel|>commentary to=functions.", " <|constrain|>json"),
    harmony("<|channel|>analysis to=functions.", " <|constrain|>json"),
    harmony(" to=functions.", "<|channel|>commentary json", true),
    ToolFormat{.name = "cohere",
               .body = call_object,
               .section_open = "<|START_ACTION|>[",
               .section_close = "]<|END_ACTION|>",
               .separator = ", ",
               .shares_section = true,
               .name_key = "tool_name",
               .arguments_key = "parameters",
               .hint = "<|START_ACTION|>"},
    ToolFormat{.name = "json_tools",
               .body = call_object,
               .section_open = "<tool_call>\n",
               .section_close = "\n</tool_call>",
               .separator = "\n",
               .hint = "<tool_call>"},
    json_list("json_tools", "<tool_calls>[", "]</tool_calls>"),
    qwen_xml(""),
    llama3(""),
    llama3("<|python_tag|>"),
    ToolFormat{.name = "llama3", .call_open = "<function=", .name_close = ">", .call_close = "</function>"},
    ToolFormat{.name = "pythonic",
               .body = keywords,
               .section_open = "[",
               .section_close = "]",
               .separator = ", ",
               .shares_section = true,
               .is_bare = true},
};

constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kOtherNames = {{
    {"hermes", "json_tools"},
    {"qwen_xml", "qwen3_coder"},
    {"glm", "glm47"},
    {"kimi", "kimi_k2"},
    {"minimax", "minimax_m2"},
    {"llama3_json", "llama3"},
}};

std::string as_json(const Json& value) {
  return jinja::to_json(jinja::Value::from_json(value)).text;
}

std::string with_raw_quotes(const Json& value, std::string_view quote) {
  if (value.is_string()) return fmt::format("{0}{1}{0}", quote, value.as_string());
  if (!value.is_array() && !value.is_object()) return as_json(value);
  std::string items;
  if (value.is_array()) {
    for (const Json& item : value.as_array()) items += "," + with_raw_quotes(item, quote);
  } else {
    for (const auto& [key, item] : value.as_object()) items += "," + key + ":" + with_raw_quotes(item, quote);
  }
  items.erase(0, 1);
  return value.is_array() ? "[" + items + "]" : "{" + items + "}";
}

std::string write_body(const ToolFormat& format, const WrittenCall& call) {
  std::string text;
  switch (format.body) {
    case json:
      return format.raw_quote.empty() ? as_json(call.arguments)
                                      : with_raw_quotes(call.arguments, format.raw_quote);
    case keywords:
      for (const auto& [key, value] : call.arguments.as_object()) text += ", " + key + "=" + as_json(value);
      return "(" + text.erase(0, 2) + ")";
    case tags:
      for (const auto& [key, value] : call.arguments.as_object()) {
        const bool is_marked = !value.is_string() && !format.json_key_close.empty();
        text += fmt::format("{0}{1}{2}{3}{4}{3}{5}", format.key_open, key,
                            is_marked ? format.json_key_close : format.key_close, format.padding,
                            value.is_string() ? value.as_string() : as_json(value), format.value_close);
      }
      return text;
    case call_object:
      return as_json(Json::object(
          {{std::string(format.name_key), call.name}, {std::string(format.arguments_key), call.arguments}}));
    case keyed_object:
      break;
  }
  return as_json(Json::object({{call.name, call.arguments}}));
}

}  // namespace

std::string_view ToolFormat::opener() const {
  return !section_open.empty() ? section_open : !call_open.empty() ? call_open : "{";
}

std::span<const ToolFormat> tool_formats() {
  return kFormats;
}

std::vector<const ToolFormat*> tool_formats_named(std::string_view name) {
  for (const auto& [other, usual] : kOtherNames) {
    if (name == other) name = usual;
  }
  std::vector<const ToolFormat*> named;
  std::string known;
  for (const ToolFormat& format : kFormats) {
    if (format.name == name) named.push_back(&format);
    if (!contains(known, fmt::format(" {},", format.name))) known += fmt::format(" {},", format.name);
  }
  known.pop_back();
  if (named.empty()) fail("tool_parser_type is \"{}\", but must be one of{}", name, known);
  return named;
}

std::vector<const ToolFormat*> tool_formats_like(const ToolFormat& format) {
  std::vector<const ToolFormat*> formats = tool_formats_named(format.name);
  std::erase(formats, &format);
  formats.insert(formats.begin(), &format);
  return formats;
}

std::string write_calls(const ToolFormat& format, std::span<const WrittenCall> calls) {
  std::string text;
  for (size_t index = 0; index < calls.size(); ++index) {
    const WrittenCall& call = calls[index];
    if (index > 0) text += format.separator;
    if (index == 0 || !format.shares_section) text += format.section_open;
    text += format.call_open;
    if (!format.has_name_in_body()) text += call.name;
    text += format.header_text;
    if (format.header == Header::counter) text += std::to_string(index);
    if (format.header == Header::id) text += call.id;
    text += fmt::format("{}{}{}", format.name_close, write_body(format, call), format.call_close);
    if (index + 1 == calls.size() || !format.shares_section) text += format.section_close;
  }
  return text;
}

}  // namespace treadle
