#pragma once

#include "backend/cuda/device.h"

namespace treadle::cuda {

/// With `repeats_weight`, the norm's weight is only `norm_width` wide, and serves every run.
void elementwise(Device& device, const ElementwiseOp& op, bool repeats_weight = false);

void gather(Device& device, const GatherOp& op);

}  // namespace treadle::cuda
