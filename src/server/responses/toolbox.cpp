#include "server/responses/toolbox.h"

#include "server/api_error.h"
#include "server/conversation.h"

namespace treadle {
namespace {

std::string flat_name(const std::string& group, const std::string& name) {
  return group + (group.empty() || group.ends_with("__") ? "" : "__") + name;
}

/// A grammar is shown to the model, and not enforced.
Json custom_schema(const Field& format) {
  std::string description = "The tool's whole input, as plain text.";
  if (format["type"].string() == "grammar") {
    description += fmt::format(" It must follow this {} grammar:\n{}", *format["syntax"].required().string(),
                               *format["definition"].required().string());
  }
  const Json input = Json::object({{"type", "string"}, {"description", description}});
  return Json::object({{"type", "object"},
                       {"properties", Json::object({{"input", input}})},
                       {"required", Json::array({"input"})}});
}

/// Where the text of a first member `input` starts, or 0.
size_t start_of_input(std::string_view arguments) {
  size_t at = 0;
  for (const std::string_view expected : {"{", "\"input\"", ":", "\""}) {
    at = arguments.find_first_not_of(" \t\r\n", at);
    if (at == std::string_view::npos || !arguments.substr(at).starts_with(expected)) return 0;
    at += expected.size();
  }
  return at;
}

/// The bytes that must be decoded together at the start of part of a JSON string.
size_t unit_length(std::string_view text) {
  if (text[0] != '\\') return 1;
  if (!text.starts_with("\\u")) return 2;
  const std::string digits = ascii_lower(text.substr(2, 2));
  const bool starts_pair = digits >= "d8" && digits <= "db";
  return starts_pair && std::string_view("\\u").starts_with(text.substr(std::min<size_t>(6, text.size()), 2))
             ? 12
             : 6;
}

}  // namespace

void Toolbox::add(const Call& call, const Field& tools) {
  for (const Field& tool : tools.items()) {
    const std::string type = *tool["type"].required().string();
    if (type == "function" || type == "custom") {
      add_one(tool, "", "");
    } else if (type == "namespace") {
      std::string introduction = tool["description"].string().value_or("");  // Said once, by the first tool.
      for (const Field& member : tool["tools"].required().items())
        add_one(member, *tool["name"].required().string(), std::exchange(introduction, {}));
    } else {
      skip_hosted_tool(call, tool);
    }
  }
}

void Toolbox::add_one(const Field& tool, const std::string& group, std::string description) {
  const Origin origin{*tool["name"].required().string(), group, tool["type"].string() == "custom"};
  const std::string name = flat_name(group, origin.name);
  const auto [entry, is_new] = known_.try_emplace(name, origin, functions_.as_array().size());
  const auto& [first_origin, place] = entry->second;
  if (first_origin != origin) reject(tool["name"].name(), "gives a second tool the name '{}'", name);
  if (is_new) functions_.push_back({});
  append_part(description, tool["description"].string().value_or(""));
  const Json custom = origin.is_custom ? custom_schema(tool["format"]) : Json();
  functions_.as_array()[place] =
      function_tool(name, description, origin.is_custom ? Field(custom) : tool["parameters"],
                    tool["strict"].boolean() == true);
}

Toolbox::Origin Toolbox::origin_of(const std::string& function) const {
  const auto found = known_.find(function);
  return found == known_.end() ? Origin{function} : found->second.first;
}

std::string Toolbox::function_for(const Field& reference) {
  return flat_name(reference["namespace"].string().value_or(""), *reference["name"].required().string());
}

std::string CustomInput::arguments_for(std::string_view input) {
  return Json::object({{"input", input}}).dump();
}

std::string CustomInput::advance(std::string_view arguments) {
  if (read_ == 0) read_ = start_of_input(arguments);
  if (read_ == 0) return {};
  const size_t first = read_;
  while (read_ < arguments.size() && arguments[read_] != '"') {
    const size_t length = unit_length(arguments.substr(read_));
    if (read_ + length > arguments.size()) break;
    read_ += length;
  }
  return Json::parse(fmt::format("\"{}\"", arguments.substr(first, read_ - first))).as_string();
}

std::string CustomInput::whole(const std::string& arguments) {
  const Json object = Json::parse(arguments);
  const Json& value = object.as_object().size() == 1 ? object.as_object()[0].second : object["input"];
  return value.is_string() ? value.as_string() : arguments;
}

}  // namespace treadle
