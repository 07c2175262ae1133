#pragma once

#include <string>

#include "checkpoint/config.h"

namespace treadle {

/// The config of a well-known model, so that benchmarks can run its shape on random weights.
Config config_of_shape(const std::string& name);

}  // namespace treadle
