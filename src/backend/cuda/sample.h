#pragma once

#include "backend/cuda/device.h"

namespace treadle::cuda {

/// `rows` and `results` are pinned host memory. The rows' adjustments and masks are in device memory, and
/// the adjustments are overwritten.
void sample(Device& device, const Tensor& logits, const SampleRow* rows, int32_t* tokens,
            const int32_t* token_map, float* chances, Sample* results);

}  // namespace treadle::cuda
