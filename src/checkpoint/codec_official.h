#pragma once

#include "checkpoint/codec_weights.h"

namespace treadle {

/// Defines a codec's weights from tensors that have Fish Audio's names and layout.
void define_from_official(const StridedTensors& tensors, const std::string& path, CodecWeights& weights);

}  // namespace treadle
