#pragma once

#include "checkpoint/checkpoint.h"

namespace treadle {

/// The matrix that a checkpoint holds under `module`, in whatever format, checked against `shape`. That is
/// [rows, cols], or [experts, rows, cols] for a stack, whose rows then come one expert after another.
SharedSource stored_matrix(const Checkpoint& checkpoint, const std::string& module, const Shape& shape);

/// Throws unless the tensor, which is called `name`, has a float type.
DType float_type_of(const StoredTensor& tensor, const std::string& name);

}  // namespace treadle
