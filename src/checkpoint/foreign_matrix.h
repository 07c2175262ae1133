#pragma once

#include "checkpoint/checkpoint.h"

namespace treadle {

/// `stored_matrix` for a module that has scales in a checkpoint with a foreign scheme. The codes stay as they
/// are, and the scales are spread over groups of one row as float32.
SharedSource foreign_matrix(const Checkpoint& checkpoint, const ForeignScheme& scheme,
                            const std::string& module, const Shape& shape);

}  // namespace treadle
