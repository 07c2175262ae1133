#pragma once

#include <optional>

#include "core/json.h"
#include "text/reply/reasoning_format.h"
#include "text/reply/tool_format.h"

namespace treadle {

/// Rearrangements of a conversation that one template would otherwise refuse or lose part of. None moves text
/// to an earlier turn, so a conversation's prompt still begins with the prompt of the turn before.
struct ChatRepairs {
  const ToolFormat* tool_format = nullptr;
  std::optional<ReasoningFormat> reasoning_format;

  bool join_users = false;  ///< Messages of one role in a row become one.
  bool join_assistants = false;
  bool open_with_user = false;  ///< An empty user's message goes before an assistant's greeting.
  bool system_as_user = false;
  bool join_systems = false;  ///< At the start.
  bool join_developers = false;
  bool fold_systems = false;  ///< A later one joins the message before it, or else the next.
  bool fold_developers = false;

  bool describe_tools = false;  ///< In the system message.
  bool short_ids = false;
  bool calls_as_text = false;
  bool results_as_user = false;
  bool one_call_a_turn = false;
  bool text_before_calls = false;  ///< As a message of its own.
  bool text_as_reasoning = false;  ///< Beside calls that have both.
  bool loses_text_beside_calls = false;
  bool fold_user_after_result = false;
  bool reasoning_as_text = false;

  /// The messages must have passed `check_messages`.
  Json apply(Json messages, const Json& tools) const;
};

/// The tools with empty descriptions and parameters where they have none, as some templates insist on these.
Json with_descriptions(Json tools);

}  // namespace treadle
