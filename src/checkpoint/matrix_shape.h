#pragma once

#include "checkpoint/safetensors.h"

namespace treadle {

struct MatrixShape {
  int rows = 0;
  int cols = 0;
  int experts = 0;  ///< If set, a stack of so many matrices, whose rows come one matrix after another.

  int all_rows() const { return experts > 0 ? experts * rows : rows; }
  /// The shape of a tensor that has `width` elements for each row.
  Shape with_width(int64_t width) const {
    return experts > 0 ? Shape{experts, rows, width} : Shape{rows, width};
  }
};

}  // namespace treadle
