#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "treadle/diffusion.h"

namespace treadle {

/// How each token is chosen. The bias and the penalties change the logits; then come temperature, top-k,
/// top-p, min-p and XTC, in that order. A setting left empty takes the model's own default.
struct Sampling {
  std::optional<float> temperature;  ///< 0 always takes the likeliest token.
  std::optional<int> top_k;          ///< 0 is off.
  std::optional<float> top_p;
  std::optional<float> min_p;
  int min_tokens_to_keep = 1;  ///< Whatever min-p says.
  /// The chance of removing all but the least likely of the tokens above the threshold. Line breaks and end
  /// tokens are spared.
  float xtc_probability = 0;
  float xtc_threshold = 0.1F;

  std::map<int32_t, float> logit_bias;
  /// Divides the positive logits of tokens that have appeared and multiplies the negative ones; 0 or 1 is
  /// off.
  std::optional<float> repetition_penalty;
  float presence_penalty = 0;   ///< Subtracted once.
  float frequency_penalty = 0;  ///< Subtracted for each appearance.
  /// A penalty looks at the generated tokens. Given a size, it looks at that many latest tokens instead,
  /// the prompt's included; 0 means all of them.
  std::optional<int> repetition_context_size;
  std::optional<int> presence_context_size;
  std::optional<int> frequency_context_size;

  std::optional<uint64_t> seed;  ///< Without one, each request gets a fresh seed.

  Diffusion diffusion;
};

}  // namespace treadle
