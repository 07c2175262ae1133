#pragma once

#include "backend/denoising_ops.h"
#include "core/philox.h"

// A SelectOp for one cell, which needs no sorting and no other cell's result.

namespace treadle {

TREADLE_HOST_DEVICE inline bool is_selected(const SelectOp& op, int index) {
  const Selection& rule = op.selection;
  const bool by_entropy = rule.test == Selection::Test::entropy;
  const auto doubt = [&](int cell) { return by_entropy ? op.before[cell].entropy : -op.confidences[cell]; };
  const float own = doubt(index);
  int rank = 0;
  double sum = 0;
  double product = 1;
  for (int other = 0; other < op.length; ++other) {
    if (op.before[other].state != Cell::State::open) continue;
    const float theirs = doubt(other);
    if (theirs > own || (theirs == own && other >= index)) continue;
    ++rank;
    sum += theirs;
    product *= -theirs;
  }
  if (rank >= rule.most) return false;
  if (rank < rule.least) return true;
  if (by_entropy) return sum <= rule.bound;
  const float confidence = -own;
  if (rule.test == Selection::Test::joint_confidence) return product * confidence >= rule.bound;
  return confidence >= rule.bound ||
         (confidence >= rule.lenient_bound && confidence >= 1 - rule.leniency / static_cast<float>(rank + 2));
}

TREADLE_HOST_DEVICE inline void select_cell(const SelectOp& op, int index) {
  Cell cell = op.before[index];
  const bool edited = cell.state == Cell::State::filled && op.confidences[index] > op.selection.editing_bound;
  if (edited || (cell.state == Cell::State::open && is_selected(op, index))) {
    cell.token = op.proposals[index];
    cell.state = Cell::State::filled;
  }
  op.after[index] = cell;
}

}  // namespace treadle
