#pragma once

#include "api/model_state.h"

namespace treadle {

struct Workload {
  int depth = 0;  ///< Tokens in the cache before the timed ones.
  int prompt_tokens = 512;
  int generation_tokens = 128;
  int streams = 1;
};

/// Rates are in tokens a second, over all streams.
struct Trial {
  double prompt_rate = 0;
  double generation_rate = 0;
  double bytes_per_second = 0;  ///< The weights and cache that generation had to read.
  double seconds = 0;
  double step_seconds = 0;     ///< Of generation: a plain step, a round of drafts or a denoising step.
  double pass_seconds = 0;     ///< Of a diffusion model: a causal pass with logits over such a step's rows.
  double drafts_per_step = 0;  ///< For one stream.
  double accepted_per_step = 0;
  double first_sound_seconds = 0;  ///< Of speech: until every stream has some.
};

/// Times the real engine on random tokens: first the prompts, then all streams generating together.
Trial run_trial(Model& model, const Workload& work, const Sampling& sampling);

/// The same options, with nothing to draft.
LoadOptions without_drafts(LoadOptions options);

struct Verdict {
  double error = 0;  ///< The worst row's relative L2 error in the logits.
  double bound = 0;
};

/// Runs the workload's shapes on the model's first layers, and compares with the reference back end.
Verdict verify_kernels(ModelSource source, const LoadOptions& options, const Workload& work,
                       const Sampling& sampling);

}  // namespace treadle
