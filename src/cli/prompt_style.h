#pragma once

#include <optional>
#include <string>

#include "cli/flags.h"
#include "treadle/model.h"

namespace treadle {

/// The text of --prompt: standard input for "-", and otherwise with \n and \t as characters.
std::string read_prompt(const std::string& flag);

/// What the flags of `generate` put around a prompt.
struct PromptStyle {
  std::optional<std::string> system_prompt;
  std::optional<std::string> prefill_response;
  std::string template_variables;
  bool ignore_template = false;
  Reasoning reasoning;

  /// All but --prefill-response and those for reasoning.
  void add_flags(Flags& flags);

  /// Text becomes a user's turn if there is a template to use. A conversation keeps its own system message
  /// and variables, and gets those of the flags otherwise.
  Prompt apply(Prompt prompt, const Model& model) const;
};

}  // namespace treadle
