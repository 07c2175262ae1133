#pragma once

#include "checkpoint/matrix_source.h"
#include "checkpoint/safetensors.h"

namespace treadle {

/// A view of numbers in a file.
struct StridedTensor {
  StoredTensor stored;  ///< Its bytes reach from the first element to the last.
  Shape strides = {};   ///< In elements. Empty if these lie one after another.
};

using StridedTensors = std::map<std::string, StridedTensor, std::less<>>;

/// A matrix with a row for each index of the first dimension. Throws unless the tensor is of floats, and has
/// from 1 to 2^31 - 1 of them.
SharedSource as_matrix(const StridedTensor& tensor);

}  // namespace treadle
