#pragma once

#include <optional>
#include <string>

#include "treadle/model.h"

namespace treadle {

/// What the flags of `generate` put around a prompt.
struct PromptStyle {
  std::optional<std::string> system_prompt;
  std::optional<std::string> prefill_response;
  std::string template_variables;
  bool ignore_template = false;

  /// Text becomes a user's turn if there is a template to use. A conversation keeps its own system message
  /// and variables, and gets those of the flags otherwise.
  Prompt apply(Prompt prompt, const Model& model) const;
};

}  // namespace treadle
