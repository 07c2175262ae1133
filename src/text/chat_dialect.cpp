#include "text/chat_dialect.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/printing.h"

namespace treadle {
namespace {

constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};
constexpr std::string_view kWord = "Zq7Probe";
constexpr std::string_view kCallId = "call00001";  // Mistral's templates insist on nine characters

using Rendered = std::optional<std::string>;

bool holds(const Rendered& text, std::string_view part) {
  return text && text->find(part) != std::string::npos;
}

/// Whether the probe's word is there, and not as part of a printed list of parts or Python dict.
bool shows_word(const Rendered& text) {
  return holds(text, kWord) && !holds(text, fmt::format("': '{}'", kWord)) &&
         !holds(text, fmt::format(R"("text": "{}")", kWord));
}

Json text_parts(const Json& text) {
  return Json::array({Json::object({{"type", "text"}, {"text", text}})});
}

/// As Python's `json.dumps` writes it, which is what `tojson` prints.
Json encoded(const Json& value) {
  return jinja::to_json(jinja::Value::from_json(value)).text;
}

Json message_from(std::string_view role, const Json& content) {
  return Json::object({{"role", role}, {"content", content}});
}

Json probe_tools() {
  return Json::parse(
      R"([{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters":
      {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}])");
}

/// A question, a tool call and its result.
Json tool_exchange(const Json& arguments, const Json& result = "Found.") {
  const Json function = Json::object({{"name", "find"}, {"arguments", arguments}});
  Json call = Json::object({{"role", "assistant"}});
  call.set("tool_calls",
           Json::array({Json::object({{"id", kCallId}, {"type", "function"}, {"function", function}})}));
  Json answer = message_from("tool", result);
  answer.set("tool_call_id", kCallId);
  answer.set("name", "find");
  return Json::array({message_from("user", "Where?"), call, answer});
}

/// A short conversation in which one message has this role and content.
Json conversation_with(std::string_view role, const Json& content) {
  const Json question = message_from("user", "Where?");
  const Json probe = message_from(role, content);
  if (role == "user") return Json::array({probe});
  return role == "assistant" ? Json::array({question, probe, question}) : Json::array({probe, question});
}

Json probe_arguments() {
  return Json::object({{"key", kWord}});
}

/// A tool's result may be any other list, which the template is left to print.
bool is_part_list(const Json& content) {
  const auto is_part = [](const Json& part) { return part["type"].is_string(); };
  return content.is_array() && std::all_of(content.as_array().begin(), content.as_array().end(), is_part);
}

Json joined_text(const Json& parts, size_t index) {
  std::string text;
  for (const Json& part : parts.as_array()) {
    const Json& words = part["text"];
    if (!words.is_string()) {
      fail("messages[{}].content has a part of type {}, but the chat template takes only text there", index,
           part["type"].dump());
    }
    text += words.as_string();
  }
  return text;
}

/// A reply that was cut short leaves arguments that are not JSON, and its conversation must still render.
Json decoded_arguments(const std::string& text) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) return Json::object();
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Error&) {
    value = text;
  }
  return value.is_object() ? value : Json::object({{"arguments", value}});
}

/// As in transformers: null members go, and reasoning appears under both names that templates read.
Json normalised(const Json& given) {
  const auto names = {"reasoning_content", "thinking", "reasoning"};
  const auto* name =
      std::find_if(names.begin(), names.end(), [&](const char* key) { return !given[key].is_null(); });
  Json message = Json::object();
  if (name != names.end()) message.set("thinking", given[*name]);
  for (const auto& [key, value] : given.as_object()) {
    if (!value.is_null()) message.set(key, value);
  }
  if (name != names.end()) message.set("reasoning_content", given[*name]);
  return message;
}

}  // namespace

ChatDialect::ChatDialect(const Render& render) {
  // Some templates fail without tools.
  const Json tools = probe_tools();
  const Probe probe = [&](const Json& messages) {
    const Rendered plain = render(adapt(messages), nullptr);
    return plain ? plain : render(adapt(messages), tools);
  };
  // Each step renders through `adapt`, so it has what the steps before it have learnt.
  for (const std::string_view role : {"user", "system", "assistant"}) {
    learn_content(role, [&](const Json& content) { return probe(conversation_with(role, content)); });
  }
  knows_developer_ = shows_word(probe(conversation_with("developer", kWord)));
  learn_calls(probe);
  const Json plain_arguments = Json::object({{"key", "Door"}});
  learn_content("tool", [&](const Json& result) { return probe(tool_exchange(plain_arguments, result)); });
}

size_t ChatDialect::content_slot(std::string_view role) {
  const size_t slot =
      std::find(kRoles.begin(), kRoles.end(), role == "developer" ? "system" : role) - kRoles.begin();
  return std::min(slot, kRoles.size() - 1);
}

void ChatDialect::learn_content(std::string_view role, const Probe& render_content) {
  const auto reads = [&](const Json& content) { return shows_word(render_content(content)); };
  Content& content = content_[content_slot(role)];
  if (!reads(kWord)) {
    content = reads(text_parts(kWord)) ? Content::parts : Content::text;
    return;
  }
  Json two_parts = text_parts("First.");  // some templates read only the first
  two_parts.push_back(text_parts(kWord).as_array()[0]);
  content = reads(two_parts) ? Content::either : Content::text;
}

void ChatDialect::learn_calls(const Probe& probe) {
  const std::array<std::optional<Json>, 3> contents = {std::nullopt, Json(""), Json()};
  for (const std::optional<Json>& content : contents) {
    content_beside_calls_ = content;
    const Rendered as_object = probe(tool_exchange(probe_arguments()));
    const Rendered as_text = probe(tool_exchange(encoded(probe_arguments())));
    if (!holds(as_object, kWord) && !holds(as_text, kWord)) continue;
    if (!holds(as_object, kWord)) {
      arguments_ = Arguments::text;
    } else if (!holds(as_text, kWord) || (shows_word(as_object) && as_object != as_text)) {
      arguments_ = Arguments::object;
    }
    return;
  }
  content_beside_calls_ = "";
  arguments_ = Arguments::object;
}

Json ChatDialect::adapt(const Json& messages) const {
  if (!messages.is_array() || messages.as_array().empty())
    fail("messages must be a list of at least one message");
  Json::Array adapted;
  for (const Json& message : messages.as_array()) adapted.push_back(adapt_message(message, adapted.size()));
  return adapted;
}

Json ChatDialect::adapt_message(const Json& given, size_t index) const {
  if (!given["role"].is_string()) fail("messages[{}] must be an object with a role", index);
  Json message = normalised(given);
  if (!knows_developer_ && given["role"].as_string() == "developer") message.set("role", "system");

  Json* calls = message.find("tool_calls");
  if (calls != nullptr && !calls->is_array()) fail("messages[{}].tool_calls must be a list", index);
  if (calls != nullptr && calls->as_array().empty()) {
    message.erase("tool_calls");
  } else if (calls != nullptr) {
    for (Json& call : calls->as_array())
      adapt_call(call.find("function") != nullptr ? *call.find("function") : call);
  }

  if (message.find("content") == nullptr) {
    const std::optional<Json> filler =
        message.find("tool_calls") != nullptr ? content_beside_calls_ : Json("");
    if (!filler) return message;
    message.set("content", *filler);
  }
  const Json& content = message["content"];
  const Content shape = content_[content_slot(message["role"].as_string())];
  if (shape == Content::parts && content.is_string()) {
    message.set("content", text_parts(content));
  } else if (shape == Content::text && is_part_list(content)) {
    message.set("content", joined_text(content, index));
  }
  return message;
}

void ChatDialect::adapt_call(Json& function) const {
  Json* arguments = function.find("arguments");
  if (arguments == nullptr) return;
  if (arguments_ == Arguments::object && arguments->is_string()) {
    *arguments = decoded_arguments(arguments->as_string());
  } else if (arguments_ == Arguments::text && !arguments->is_string()) {
    *arguments = encoded(*arguments);
  }
}

}  // namespace treadle
