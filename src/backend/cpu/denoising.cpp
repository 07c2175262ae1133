#include "backend/cpu/denoising.h"

#include <cmath>

#include "backend/selection.h"

namespace treadle::cpu {

void Denoising::assess(const AssessOp& op) {
  const KernelSet& kernels = context_.kernels;
  const int size = op.logits.cols;
  context_.share(op.logits.rows, size, [&](int row) {
    const std::span values(op.logits.row<float>(row), size);
    const float largest = kernels.range_of(values).highest;
    op.cells[row].likeliest = std::min(kernels.find_from(values, largest), size - 1);  // A NaN is not found.
    const double depths = kernels.weigh_depths(values, largest, 1 / op.temperature);
    const double total = kernels.sum_from(values, 0);
    op.cells[row].entropy = static_cast<float>(std::log(total) + depths / total);
    kernels.elementwise({.input = op.logits, .scale = static_cast<float>(1 / total), .output = op.logits},
                        row, 0, size);
    op.confidences[row] = values[op.proposals[row]];
  });
}

void Denoising::select(const SelectOp& op) {
  context_.share(op.length, op.length, [&](int index) { select_cell(op, index); });
}

}  // namespace treadle::cpu
