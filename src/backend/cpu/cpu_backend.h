#pragma once

#include "backend/devices.h"

namespace treadle {

/// The instruction sets that this processor has kernels for, the best last.
std::vector<std::string> cpu_kernel_sets();

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options);

}  // namespace treadle
