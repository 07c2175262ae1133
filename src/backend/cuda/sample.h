#pragma once

#include "backend/cuda/device.h"

namespace treadle::cuda {

bool may_weigh_every_token(std::span<const SampleRow> rows);

/// The op's rows and `results` are pinned host memory, which only the kernels read. The rows' adjustments and
/// masks are in device memory, and the adjustments are overwritten. `weighs_all` affects only the speed.
void sample(Device& device, const SampleOp& op, bool weighs_all, Sample* results);

}  // namespace treadle::cuda
