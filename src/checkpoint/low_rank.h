#pragma once

#include <vector>

#include "checkpoint/matrix_source.h"

namespace treadle {

/// A change to a matrix, or to each of a stack: its weights gain b * a.
struct LowRank {
  int rank = 0;          ///< 0 for no change.
  std::vector<float> a;  ///< [experts][rank][cols]
  std::vector<float> b;  ///< [experts][rows][rank]

  /// Follows `selected_rows`.
  void select_rows(const std::vector<RowRun>& runs);
};

/// The changed weights as float32, made as they are read.
SharedSource with_change(SharedSource source, LowRank change);

}  // namespace treadle
