#pragma once

#include "checkpoint/checkpoint.h"

// Steps from which the families make their `adapt`.

namespace treadle {

/// For families named as Llama is: everything but the head lies under "model.". Drops the towers for other
/// media and the layers that predict further tokens, and makes modules of experts' bare parameters.
void adapt_llama_names(Checkpoint& checkpoint);

/// The same for a family that MLX keeps under "language_model." if the config has a `text_config`.
void adapt_wrapped_names(Checkpoint& checkpoint);

/// Gives the depthwise convolutions whose names end so MLX's shape, [channels, taps, 1]. Returns whether
/// any had Hugging Face's, which tells the two layouts apart.
bool adapt_convolutions(Checkpoint& checkpoint, std::string_view ending);

}  // namespace treadle
