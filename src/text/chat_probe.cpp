#include "text/chat_probe.h"

namespace treadle::probe {

bool holds(const Rendered& text, std::string_view part) {
  return text && text->find(part) != std::string::npos;
}

Json message_from(std::string_view role, const Json& content) {
  return Json::object({{"role", role}, {"content", content}});
}

Json tools(std::string_view name) {
  const Json parameters = Json::parse(
      R"({"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]})");
  const Json function = Json::object({{"name", name}, {"description", "Finds."}, {"parameters", parameters}});
  return Json::array({Json::object({{"type", "function"}, {"function", function}})});
}

Json call(const Json& arguments, std::string_view id) {
  const Json function = Json::object({{"name", "find"}, {"arguments", arguments}});
  const Json calls = Json::array({Json::object({{"id", id}, {"type", "function"}, {"function", function}})});
  return Json::object({{"role", "assistant"}, {"tool_calls", calls}});
}

Json result(const Json& content, std::string_view id) {
  return Json::object({{"role", "tool"}, {"content", content}, {"tool_call_id", id}, {"name", "find"}});
}

Json tool_exchange(const Json& arguments, const Json& content) {
  return Json::array({message_from("user", "Where?"), call(arguments), result(content)});
}

}  // namespace treadle::probe
