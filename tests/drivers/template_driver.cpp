// Renders templates for tests/oracle/test_templates.py: one JSON request on each line of standard input, one
// reply on each line of standard output. A request with "messages" is a chat, whose template is "template" or
// else that of "folder"; any other is plain Jinja with "variables".

#include <iostream>
#include <string>

#include "core/error.h"
#include "text/chat_template.h"
#include "text/jinja/template.h"

namespace treadle {
namespace {

MarkedText render_chat(const Json& request) {
  const std::string& folder = request["folder"].as_string();
  const std::optional<ChatTemplate> chat =
      request["template"].is_null() ? ChatTemplate::load(folder)
                                    : ChatTemplate::from_text(request["template"].as_string(), folder);
  if (!chat) fail("{} has no chat template", folder);
  return chat->render({.messages = request["messages"],
                       .tools = request["tools"],
                       .variables = request["variables"],
                       .add_generation_prompt = request["add_generation_prompt"] == Json(true),
                       .continue_final_message = request["continue_final_message"] == Json(true)});
}

MarkedText render_plain(const Json& request) {
  const jinja::Template program(request["template"].as_string(), "template");
  return program.render(jinja::Value::from_json(request["variables"]).dict());
}

Json reply_to(const Json& request) {
  try {
    const MarkedText result = request["messages"].is_null() ? render_plain(request) : render_chat(request);
    Json marked = Json::array();
    for (const auto& [begin, end] : result.untrusted) marked.push_back(Json::array({begin, end}));
    return Json::object({{"text", result.text}, {"marked", marked}});
  } catch (const Error& error) {
    return Json::object({{"error", error.what()}});
  }
}

}  // namespace
}  // namespace treadle

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << treadle::reply_to(treadle::Json::parse(line)).dump() << '\n' << std::flush;
  }
}
