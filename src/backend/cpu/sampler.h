#pragma once

#include "backend/cpu/context.h"

namespace treadle::cpu {

/// Writes one result for each row.
void sample(Context& context, const SampleOp& op, std::span<Sample> results);

}  // namespace treadle::cpu
