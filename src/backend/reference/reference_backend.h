#pragma once

#include "backend/devices.h"

namespace treadle {

/// Plain float32 loops: the definition of each op, and the judge of the tuned back ends.
std::unique_ptr<Backend> open_reference_backend(const BackendOptions& options);

}  // namespace treadle
