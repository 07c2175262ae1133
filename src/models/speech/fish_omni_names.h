#pragma once

#include "backend/speech_ops.h"
#include "checkpoint/checkpoint.h"

namespace treadle {

/// Throws unless the config's tokens and codes go together.
SpeechAlphabet speech_alphabet(const Config& config);

/// Gives Fish Audio's checkpoint, or drama-rs's, the names that `convert` writes: MLX's for the backbone, and
/// Fish Audio's for the tower. The head is cut down to `end_lm_head` and `semantic_lm_head`.
void adapt_fish_omni(Checkpoint& checkpoint);

}  // namespace treadle
