#pragma once

#include "layers/linear.h"
#include "models/encoders/towers.h"

// Gemma 4's encoders. The unified models have no towers, and project pixels and samples almost directly.

namespace treadle {

/// Each takes the model's config with its tokens stated, and the weights of the whole model.
std::shared_ptr<Encoder> gemma4_vision_tower(const Config& model, const Config& processor,
                                             const Weights& weights, EncoderTraits::Sight sight);
std::shared_ptr<Encoder> gemma4_vision_embedder(const Config& model, const Config& processor,
                                                const Weights& weights);
std::shared_ptr<Encoder> gemma4_audio_tower(const Config& model, const ProcessorConfig& processor,
                                            const Weights& weights);
std::shared_ptr<Encoder> gemma4_audio_embedder(const Config& model, const Config& processor,
                                               const Weights& weights);

EncoderTraits gemma4_traits(const Config& model, std::string_view token_key, int scratch_width);

/// For the products at an encoder's ends, where no residual stream dilutes the rounding.
Weights at_encoder_end(const Weights& module);
/// For those of a tower's layers. Each branch is normalised, with its errors, and attention is not scaled
/// down.
Weights within_encoder(const Weights& layers);

/// The last step of each encoder, from so many `inputs` to the language model's width.
Linear gemma4_projection(const Config& model, const Config& encoder, const Weights& weights, int inputs);

}  // namespace treadle
