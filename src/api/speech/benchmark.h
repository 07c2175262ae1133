#pragma once

#include "api/benchmark.h"

// Benchmarks of a speech model. The workload's prompt tokens are rows of text, and its generated tokens are
// frames.

namespace treadle {

/// Times requests from their submission to their last sound, codec included. Of the sampling, what a
/// SpeechRequest has counts.
Trial run_speech_trial(Model& model, const Workload& work, const Sampling& sampling);

/// The worst relative error of any head's logits. `load_reference` gives the same model on the reference back
/// end.
double speech_error(Model& tested, FunctionRef<Model()> load_reference, const Workload& work);

}  // namespace treadle
