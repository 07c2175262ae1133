#pragma once

#include <functional>

#include "checkpoint/matrix_source.h"

namespace treadle {

/// Writes a row of a new matrix, which starts as zeros. It may be called from several threads at once.
using RowEdit = std::function<void(int row, std::span<const float> stored, std::span<float> result)>;

/// A float32 matrix of which each row is made from one row of `source`, or from as many as fall to it.
SharedSource edited(SharedSource source, int rows, int cols, RowEdit edit);

/// All of a matrix, one row after another.
std::vector<float> read_values(const MatrixSource& source);

}  // namespace treadle
