#include "server/anthropic/request.h"

#include "server/api_error.h"
#include "server/conversation.h"
#include "text/chat_message.h"

namespace treadle {
namespace {

/// Claude Code opens its system prompt with this line, which differs between conversations and would keep
/// them from sharing a cached prefix.
std::string without_billing_header(const std::string& text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t end = text.find('\n');
  return end == std::string::npos ? "" : text.substr(end + 1);
}

std::string text_of_block(const Field& block) {
  const std::string type = *block["type"].required().string();
  if (type == "tool_reference") return *block["tool_name"].required().string();
  if (type != "document" || block["source"]["type"].string() != "text") return text_of_part(block);
  std::string text = block["title"].string().value_or("");
  append_part(text, block["context"].string().value_or(""));
  append_part(text, *block["source"]["data"].required().string());
  return text;
}

std::string read_system(const Field& system) {
  if (system.json().is_string()) return without_billing_header(*system.string());
  return joined_text(system, [](const Field& block) { return without_billing_header(text_of_part(block)); });
}

void add_assistant_blocks(Transcript& transcript, const Field& content) {
  for (const Field& block : content.items()) {
    const std::string type = *block["type"].required().string();
    if (type == "thinking") {
      transcript.add_reasoning(*block["thinking"].required().string());
    } else if (type == "tool_use") {
      transcript.add_call(*block["id"].required().string(), *block["name"].required().string(),
                          block["input"].members().empty() ? "{}" : block["input"].json().dump());
    } else if (type != "redacted_thinking") {  // Only Anthropic can read that.
      transcript.add_message("assistant", text_of_part(block));
    }
  }
}

/// Results come first, since templates expect them straight after the calls.
void add_user_blocks(Transcript& transcript, std::string_view role, const Field& content,
                     Attachments& attachments) {
  std::vector<Field> others;
  bool has_results = false;
  for (const Field& block : content.items()) {
    if (block["type"].string() != "tool_result") {
      others.push_back(block);
      continue;
    }
    has_results = true;
    const Json result = read_content(block["content"], text_of_block, attachments);
    transcript.add_result(
        *block["tool_use_id"].required().string(),
        block["is_error"].boolean() == true ? joined_content("Error: ", result, "") : result);
  }
  const Json said = read_parts(others, text_of_block, attachments);
  if (!has_results || !is_empty_content(said)) transcript.add_message(role, said);
}

Transcript read_transcript(const Field& body, Attachments& attachments) {
  Transcript transcript;
  if (const std::string system = read_system(body["system"]); !system.empty())
    transcript.add_message("system", system);
  const std::vector<Field> messages = body["messages"].required().items();
  if (messages.empty()) reject("messages", "must have at least one message");
  for (const Field& message : messages) {
    const std::string role = *message["role"].required().string();
    if (role != "user" && role != "assistant" && role != "system")
      reject(message["role"].name(), "must be user, assistant or system, not '{}'", role);
    const Field content = message["content"];
    if (content.required().json().is_string()) {
      transcript.add_message(role, *content.string());
    } else if (role == "assistant") {
      add_assistant_blocks(transcript, content);
    } else {
      add_user_blocks(transcript, role, content, attachments);
    }
  }
  return transcript;
}

Json read_tools(const Call& call) {
  Json tools;
  for (const Field& tool : call.body()["tools"].items()) {
    if (tool["type"].string().value_or("custom") != "custom") {
      skip_hosted_tool(call, tool);
      continue;
    }
    tools.push_back(function_tool(*tool["name"].required().string(),
                                  tool["description"].string().value_or(""), tool["input_schema"],
                                  tool["strict"].boolean() == true));
  }
  return tools;
}

ToolChoice read_choice(const Field& field) {
  using enum ToolChoice::Mode;
  if (!field) return {};
  const std::string type = *field["type"].required().string();
  const bool parallel = field["disable_parallel_tool_use"].boolean() != true;
  if (type == "tool") return {named, *field["name"].required().string(), parallel};
  if (type != "auto" && type != "any" && type != "none")
    reject(field["type"].name(), "must be auto, any, tool or none, not '{}'", type);
  return {type == "auto" ? automatic : type == "any" ? required : none, "", parallel};
}

}  // namespace

Chat read_anthropic_chat(const Call& call) {
  const Field body = call.body();
  if (!body["mcp_servers"].items().empty()) reject("mcp_servers", "is not supported");
  if (body["container"]) reject("container", "is not supported");
  Attachments attachments(call);
  const Transcript transcript = read_transcript(body, attachments);
  Chat chat =
      make_chat(call, transcript.messages(), attachments, read_tools(call), read_choice(body["tool_choice"]));
  chat.continue_final_message = transcript.ends_in_answer();
  chat.add_generation_prompt = !chat.continue_final_message;
  return chat;
}

}  // namespace treadle
