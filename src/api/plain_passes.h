#pragma once

#include "api/model_state.h"

// The yardstick for a denoising step.

namespace treadle {

struct DenoisedStream {
  std::vector<int32_t> prompt;
  std::vector<std::vector<int32_t>> blocks;  ///< After each step, as events report them.
};

/// The mean seconds of a causal forward pass, with logits, over the streams' blocks of one step. The passes
/// follow one another without a wait. They get the steps' own tokens, since those decide which experts are
/// read.
double time_plain_passes(Model::State& model, std::span<const DenoisedStream> streams);

void wait_for_device(Model::State& model);

}  // namespace treadle
