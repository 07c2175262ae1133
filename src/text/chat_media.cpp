#include "text/chat_media.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/chat_message.h"
#include "text/reply/markers.h"

namespace treadle {
namespace {

using probe::holds;
using probe::message_from;
using probe::Rendered;

bool has_media(const Json& message) {
  return message["content"].is_array() && std::ranges::any_of(message["content"].as_array(), is_media_part);
}

/// What `longer` has between the start and the end that it shares with `shorter`.
std::string_view insertion(std::string_view shorter, std::string_view longer) {
  const auto start = std::ranges::mismatch(shorter, longer).in1 - shorter.begin();
  shorter.remove_prefix(start);
  longer.remove_prefix(start);
  for (; !shorter.empty() && longer.ends_with(shorter.back()); shorter.remove_suffix(1))
    longer.remove_suffix(1);
  return trimmed(longer);
}

/// Leaves a note in the place of each, so that the text around it still makes sense.
void move_media(Json& message, Json::Array& target) {
  Json rest = "";
  for (const Json& part : message["content"].as_array()) {
    if (is_media_part(part)) target.push_back(part);
    const Json kept = is_media_part(part) ? Json(fmt::format("[{} attached below]", part["type"].as_string()))
                                          : Json::array({part});
    rest = joined_content(rest, kept, "\n");
  }
  message.set("content", std::move(rest));
}

}  // namespace

MediaPlaces::MediaPlaces(const ProbeRenderer& render, const ChatRepairs& repairs)
    : turns_{survey("image", render, repairs), survey("audio", render, repairs)},
      user_may_follow_result_(!repairs.fold_user_after_result) {}

MediaPlaces::Turns MediaPlaces::survey(std::string_view type, const ProbeRenderer& render,
                                       const ChatRepairs& repairs) {
  const auto rendered = [&](const Json& messages) -> Rendered {
    try {
      return render(repairs.apply(messages, nullptr), nullptr, nullptr);
    } catch (const Error&) {
      return std::nullopt;  // The template takes only text there.
    }
  };
  const Json text = text_parts("Look.");
  // The word shows in a template that merely prints the part.
  const Json content =
      Json::array({Json::object({{"type", type}, {"id", probe::kWord}}), text.as_array()[0]});
  const Json question = message_from("user", text);
  const Rendered without = rendered(Json::array({question}));
  const Rendered with = rendered(Json::array({message_from("user", content)}));
  const std::string_view placeholder = with && without ? insertion(*without, *with) : "";
  if (placeholder.empty() || holds(with, probe::kWord)) return {};

  const auto shows = [&](const Json& messages) { return holds(rendered(messages), placeholder); };
  const bool instruction = shows(Json::array({message_from("system", content), question}));
  // Some repairs would take media into a turn of another role, or past other media.
  return {.user = true,
          .assistant = shows(Json::array({question, message_from("assistant", content), question})),
          .first_instruction = instruction,
          .later_instruction = instruction && !repairs.fold_systems && !repairs.fold_developers,
          .result = !repairs.one_call_a_turn &&
                    shows(probe::tool_exchange(Json::object({{"key", "Door"}}), content))};
}

bool MediaPlaces::shows_all_media(const Json& message, size_t index) const {
  bool shows_all = true;
  for (const Json& part : message["content"].as_array()) {
    if (!is_media_part(part)) continue;
    const Turns& turns = turns_[part["type"] == Json("audio")];
    if (!turns.user || (is_from(message, "assistant") && !turns.assistant)) {
      fail("messages[{}] has {}, for which the chat template has no place{}", index,
           part["type"] == Json("audio") ? "audio" : "an image",
           turns.user ? " in the assistant's turn" : "");
    }
    if (is_instruction(message)) shows_all &= index == 0 ? turns.first_instruction : turns.later_instruction;
    if (is_from(message, "tool")) shows_all &= turns.result;
  }
  return shows_all;
}

Json MediaPlaces::place(Json messages) const {
  Json::Array placed;
  Json::Array moved;
  bool after_result = false;
  const auto add = [&](Json message) {
    // Otherwise the user's turn would be folded into the result, and its media with it.
    if (after_result && !user_may_follow_result_ && is_from(message, "user") && has_media(message)) {
      placed.push_back(message_from("assistant", "I have the result."));
    }
    if (!is_instruction(message)) after_result = is_from(message, "tool");
    placed.push_back(std::move(message));
  };
  for (size_t index = 0; Json & message : messages.as_array()) {
    const bool shows = !has_media(message) || shows_all_media(message, index);
    ++index;
    if (is_instruction(message) || is_from(message, "tool")) {
      if (!shows || (!moved.empty() && has_media(message))) move_media(message, moved);
    } else if (!moved.empty() && is_from(message, "user")) {
      message.set("content", joined_content(std::exchange(moved, {}), message["content"], ""));
    } else if (!moved.empty()) {
      add(message_from("user", std::exchange(moved, {})));
    }
    add(std::move(message));
  }
  if (!moved.empty()) add(message_from("user", std::move(moved)));
  return placed;
}

}  // namespace treadle
