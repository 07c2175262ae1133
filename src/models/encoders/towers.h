#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/processor_config.h"
#include "models/encoders/encoder.h"
#include "models/encoders/encoders.h"

namespace treadle {

/// What a file in this folder offers a family. It is used only if a checkpoint has towers and says how to
/// prepare their input.
struct Towers {
  /// Sets the encoders that the config describes.
  void (*build)(const Config& config, const ProcessorConfig& processor, const Weights& weights,
                Encoders& encoders);
  /// Gives the towers' tensors MLX's layout, after the family's own `adapt` has named them.
  void (*adapt)(Checkpoint& checkpoint);
};

extern const Towers kIdefics3Towers;
extern const Towers kQwen25Towers;
extern const Towers kQwen3Towers;
extern const Towers kQwen35Towers;

/// Gives the weight of a convolution over colours MLX's layout, in which they come last.
void adapt_patch_kernel(Checkpoint& checkpoint, const std::string& name);

/// A token that the model's config names.
int32_t token_of(const Config& config, std::string_view key);

Filter filter_of(const Config& processor, Filter usual);

}  // namespace treadle
