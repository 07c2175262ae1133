#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/processor_config.h"
#include "layers/patches.h"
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

extern const Towers kDiffusionGemmaTowers;
extern const Towers kGemma3Towers;
extern const Towers kGemma4Towers;
extern const Towers kGemma4UnifiedTowers;
extern const Towers kIdefics3Towers;
extern const Towers kPixtralTowers;
extern const Towers kQwen25Towers;
extern const Towers kQwen3Towers;
extern const Towers kQwen35Towers;

constexpr PixelLevels::Colour kClipMean = {0.48145466, 0.4578275, 0.40821073};
constexpr PixelLevels::Colour kClipDeviation = {0.26862954, 0.26130258, 0.27577711};

/// Gives the weight of a convolution over a picture, if it is there, MLX's layout, in which the input's
/// channels come last.
void adapt_kernel(Checkpoint& checkpoint, const std::string& name, int channels = Image::kChannels);

/// Puts all of "vision_tower" under its "vision_model", as MLX and some versions of transformers do.
void nest_vision_model(Checkpoint& checkpoint);

/// A token that the model's config names.
int32_t token_of(const Config& config, std::string_view key);

ResizeFilter filter_of(const Config& processor, ResizeFilter usual);

/// Throws if the processor's config states a size of the model's differently.
void check_agrees(const Config& processor, std::string_view key, int size);
/// For a tower that cannot take an image at whatever size it has.
void check_resizes(const Config& processor);

/// The input of an encoder that sees an image whole.
EncoderInput resized_input(const Image& image, ImageSize size, ResizeFilter filter);

}  // namespace treadle
