#pragma once

#include "cli/prompt_style.h"
#include "cli/prompts_file.h"

namespace treadle {

struct BatchSettings {
  Request defaults;
  PromptStyle style;
  int max_sequences = 0;  ///< As in LoadOptions.
  bool verbose = true;    ///< Shows progress and totals on standard error.
};

/// Checks every line against the model, then runs them all and prints a JSON line for each, in their order.
/// A request that fails gets a line with its error and does not stop the others; then this throws at the end.
void run_offline_batch(Model& model, PromptsFile& file, const BatchSettings& settings);

}  // namespace treadle
