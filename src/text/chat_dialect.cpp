#include "text/chat_dialect.h"

#include <algorithm>

#include "core/error.h"
#include "text/chat_message.h"
#include "text/chat_probe.h"
#include "text/jinja/printing.h"

namespace treadle {
namespace {

constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};

using probe::holds;
using probe::kWord;
using probe::message_from;
using probe::Rendered;
using probe::tool_exchange;

/// Whether the probe's word is there, and not as part of a printed list of parts or Python dict.
bool shows_word(const Rendered& text) {
  return holds(text, kWord) && !holds(text, fmt::format("': '{}'", kWord)) &&
         !holds(text, fmt::format(R"("text": "{}")", kWord));
}

/// As Python's `json.dumps` writes it, which is what `tojson` prints.
Json encoded(const Json& value) {
  return jinja::to_json(jinja::Value::from_json(value)).text;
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

/// As in transformers: null members go, and reasoning appears under both names that templates read.
Json normalised(const Json& given) {
  const Json& reasoning = reasoning_of(given);
  Json message = Json::object();
  if (!reasoning.is_null()) message.set("thinking", reasoning);
  for (const auto& [key, value] : given.as_object()) {
    if (!value.is_null()) message.set(key, value);
  }
  if (!reasoning.is_null()) message.set("reasoning_content", reasoning);
  return message;
}

}  // namespace

ChatDialect::ChatDialect(const Render& render) {
  // Some templates fail without tools.
  const Json tools = probe::tools();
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
  Json two_parts = text_parts("First.");  // some templates read only the first
  two_parts.push_back(text_parts(kWord).as_array()[0]);
  if (reads(kWord)) {
    content = reads(two_parts) ? Content::either : Content::text;
  } else if (reads(text_parts(kWord))) {
    content = reads(two_parts) ? Content::parts : Content::one_part;
  } else {
    content = Content::text;
  }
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
  Json::Array adapted;
  for (const Json& message : messages.as_array()) adapted.push_back(adapt_message(message, adapted.size()));
  return adapted;
}

Json ChatDialect::adapt_message(const Json& given, size_t index) const {
  Json message = normalised(given);
  if (!knows_developer_ && given["role"].as_string() == "developer") message.set("role", "system");

  Json* calls = message.find("tool_calls");
  if (calls != nullptr && calls->as_array().empty()) {
    message.erase("tool_calls");
  } else if (calls != nullptr) {
    for (Json& call : calls->as_array()) adapt_call(function_of(call));
    // Such a template shows calls only beside no content at all.
    if (content_beside_calls_ == Json() && is_empty_content(message["content"])) message.erase("content");
  }

  if (message.find("content") == nullptr) {
    const std::optional<Json> filler =
        message.find("tool_calls") != nullptr ? content_beside_calls_ : Json("");
    if (!filler) return message;
    message.set("content", *filler);
  }
  const Json& content = message["content"];
  const Content shape = content_[content_slot(message["role"].as_string())];
  if ((shape == Content::parts || shape == Content::one_part) && content.is_string()) {
    message.set("content", text_parts(content));
  } else if (shape == Content::one_part && is_part_list(content)) {
    message.set("content", text_parts(joined_text(content, index)));
  } else if (shape == Content::text && is_part_list(content)) {
    message.set("content", joined_text(content, index));
  }
  return message;
}

void ChatDialect::adapt_call(Json& function) const {
  Json* arguments = function.find("arguments");
  if (arguments == nullptr) return;
  if (arguments_ == Arguments::object && arguments->is_string()) {
    *arguments = decoded_arguments(*arguments);
  } else if (arguments_ == Arguments::text && !arguments->is_string()) {
    *arguments = encoded(*arguments);
  }
}

}  // namespace treadle
