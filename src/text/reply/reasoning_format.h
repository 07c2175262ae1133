#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {

/// How a model sets its reasoning apart from its answer.
struct ReasoningFormat {
  std::string open;
  std::string close;
  std::string after_close;          ///< What must follow `close` before an answer or a call.
  std::string answer_open;          ///< What must stand before an answer, though not before a call.
  std::vector<std::string> silent;  ///< Markup around an answer, which is no part of it.

  /// The well-known format whose delimiters a template's text mentions.
  static std::optional<ReasoningFormat> mentioned_in(std::string_view source);
  /// The format of a template that wrote these texts before some reasoning and between it and the answer, if
  /// they are a pair of tags.
  static std::optional<ReasoningFormat> between(std::string_view before, std::string_view after);
};

}  // namespace treadle
