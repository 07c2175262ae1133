// Renders templates for tests/oracle/test_templates.py: one JSON request on each line of standard input, one
// reply on each line of standard output. A request with "messages" is a chat, whose template is "template" or
// else that of "folder"; any other is plain Jinja with "variables". If a chat has an "output", the reply is
// what a ReplyParser makes of that text instead.

#include <iostream>
#include <string>

#include "core/error.h"
#include "text/chat_template.h"
#include "text/jinja/template.h"
#include "text/reply/reply_parser.h"

namespace treadle {
namespace {

ChatTemplate template_of(const Json& request) {
  const std::string& folder = request["folder"].as_string();
  const std::optional<ChatTemplate> chat =
      request["template"].is_null() ? ChatTemplate::load(folder)
                                    : ChatTemplate::from_text(request["template"].as_string(), folder);
  if (!chat) fail("{} has no chat template", folder);
  return *chat;
}

MarkedText render_chat(const Json& request) {
  return template_of(request).render(
      {.messages = request["messages"],
       .tools = request["tools"],
       .variables = request["variables"],
       .add_generation_prompt = request["add_generation_prompt"] == Json(true),
       .continue_final_message = request["continue_final_message"] == Json(true),
       .thinking =
           request["thinking"].is_bool() ? std::optional(request["thinking"].as_bool()) : std::nullopt,
       .effort = request["effort"].is_string() ? request["effort"].as_string() : ""});
}

/// The output is a list of the pieces in which it arrives.
Json parse_output(const Json& request) {
  const ChatTemplate chat = template_of(request);
  if (chat.tool_format() == nullptr) fail("unknown format");
  ReplyParser parser({.reasoning = chat.reasoning_format(),
                      .starts_in_reasoning = request["starts_in_reasoning"] == Json(true),
                      .call_formats = tool_formats_like(*chat.tool_format()),
                      .tools = read_tools(request["tools"])},
                     {});
  ReplyDelta reply;
  for (const Json& piece : request["output"].as_array()) parser.push(piece.as_string(), reply);
  parser.finish("", true, reply);
  Json calls = Json::array();
  for (const ToolCallDelta& call : reply.calls)
    calls.push_back(Json::array({call.name, call.arguments, call.complete}));
  return Json::object(
      {{"format", chat.tool_format()->name},
       {"reasoning_open", chat.reasoning_format() ? Json(chat.reasoning_format()->open) : Json()},
       {"reasoning", reply.reasoning},
       {"text", reply.text},
       {"calls", calls}});
}

MarkedText render_plain(const Json& request) {
  const jinja::Template program(request["template"].as_string(), "template");
  return program.render(jinja::Value::from_json(request["variables"]).dict());
}

Json reply_to(const Json& request) {
  try {
    if (!request["output"].is_null()) return parse_output(request);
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
