#pragma once

#include "models/decoder.h"

// The parts of Qwen3's layers, which its drafters have too.

namespace treadle::qwen3 {

Branch feed_forward(const Config& config, const Decoder& decoder, const Weights& layer, int index);
Attention::Options attention_options(const Config& config, const Decoder& decoder, const Weights& layer,
                                     const Rope& rope);

}  // namespace treadle::qwen3
