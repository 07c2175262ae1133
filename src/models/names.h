#pragma once

#include "checkpoint/checkpoint.h"

// Steps from which the families make their `adapt`.

namespace treadle {

/// For families named as Llama is: everything but the head lies under "model.". Drops the layers that
/// predict further tokens, and the towers unless the config has a processor, and makes modules of experts'
/// bare parameters.
void adapt_llama_names(Checkpoint& checkpoint);

/// Whether the checkpoint, in either layout, has encoders of images or sounds and a config for them.
bool has_towers(const Checkpoint& checkpoint);

/// `adapt_llama_names` for a family that MLX keeps under "language_model." if the config has a `text_config`.
void adapt_wrapped_names(Checkpoint& checkpoint);

/// Gives the depthwise convolutions whose names end so MLX's shape, [channels, taps, 1]. Returns whether
/// any had Hugging Face's, which tells the two layouts apart.
bool adapt_convolutions(Checkpoint& checkpoint, std::string_view ending);

}  // namespace treadle
