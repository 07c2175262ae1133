#include "text/chat_message.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace treadle {
namespace {

constexpr std::array<std::string_view, 3> kReasoningKeys = {"reasoning_content", "thinking", "reasoning"};

std::string text_of(const Json& content) {
  return content.is_string() ? content.as_string() : content.dump();
}

}  // namespace

void check_messages(const Json& messages) {
  if (!messages.is_array() || messages.as_array().empty())
    fail("messages must be a list of at least one message");
  for (size_t index = 0; const Json& message : messages.as_array()) {
    if (!message["role"].is_string()) fail("messages[{}] must be an object with a role", index);
    const Json& calls = message["tool_calls"];
    const auto is_call = [](const Json& call) { return function_of(call).is_object(); };
    if (!calls.is_null() && !(calls.is_array() && std::ranges::all_of(calls.as_array(), is_call)))
      fail("messages[{}].tool_calls must be a list of calls", index);
    ++index;
  }
}

bool is_from(const Json& message, std::string_view role) {
  return message["role"].as_string() == role;
}

bool is_instruction(const Json& message) {
  return message["role"] == Json("system") || message["role"] == Json("developer");
}

bool has_calls(const Json& message) {
  return message["tool_calls"].is_array() && !message["tool_calls"].as_array().empty();
}

const Json& reasoning_of(const Json& message) {
  for (const std::string_view key : kReasoningKeys) {
    if (!message[key].is_null()) return message[key];
  }
  return message[kReasoningKeys[0]];
}

void erase_reasoning(Json& message) {
  for (const std::string_view key : kReasoningKeys) message.erase(key);
}

const Json& function_of(const Json& call) {
  return call.find("function") != nullptr ? call["function"] : call;
}

Json& function_of(Json& call) {
  return call.find("function") != nullptr ? *call.find("function") : call;
}

Json decoded_arguments(const Json& arguments) {
  Json value = arguments;
  if (arguments.is_string()) {
    const std::string& text = arguments.as_string();
    try {
      value = text.find_first_not_of(" \t\r\n") == std::string::npos ? Json() : Json::parse(text);
    } catch (const Error&) {
      value = text;
    }
  }
  return value.is_object() ? value : value.is_null() ? Json::object() : Json::object({{"arguments", value}});
}

Json text_parts(const Json& text) {
  return Json::array({Json::object({{"type", "text"}, {"text", text}})});
}

bool is_part_list(const Json& content) {
  const auto is_part = [](const Json& part) { return part["type"].is_string(); };
  return content.is_array() && std::ranges::all_of(content.as_array(), is_part);
}

bool is_media_part(const Json& part) {
  return part["type"] == Json("image") || part["type"] == Json("audio");
}

bool is_empty_content(const Json& content) {
  return content.is_null() || content == Json("") || content == Json::array() || content == text_parts("");
}

Json joined_content(const Json& first, const Json& second, std::string_view separator) {
  if (is_empty_content(first)) return second;
  if (is_empty_content(second)) return first;
  if (!is_part_list(first) && !is_part_list(second))
    return text_of(first) + std::string(separator) + text_of(second);
  Json::Array parts;
  for (const Json& content : {first, Json(separator), second}) {
    if (is_empty_content(content)) continue;
    const Json listed = is_part_list(content) ? content : text_parts(text_of(content));
    for (const Json& part : listed.as_array()) {
      // Templates put separators of their own between parts of text, or none.
      if (!parts.empty() && parts.back()["text"].is_string() && part["text"].is_string()) {
        parts.back().set("text", parts.back()["text"].as_string() + part["text"].as_string());
      } else {
        parts.push_back(part);
      }
    }
  }
  return parts;
}

}  // namespace treadle
