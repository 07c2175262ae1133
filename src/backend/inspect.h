#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace treadle {

/// Waits for queued work and returns a tensor's rows, one after another.
std::vector<float> download_floats(Backend& backend, const Tensor& tensor);

/// The L2 norm of the difference over that of `expected`; infinite if anything is not a number.
double relative_error(std::span<const float> actual, std::span<const float> expected);

}  // namespace treadle
