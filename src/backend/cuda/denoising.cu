#include "backend/cuda/denoising.h"
#include "backend/cuda/primitives.cuh"
#include "backend/selection.h"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 1024;
/// Loads that each thread keeps in flight.
constexpr int kDepth = 8;
constexpr int kSelectThreads = 128;

/// A logit's key and then its token, of which the lower ranks higher.
using Rank = unsigned long long;

/// The block calls `visit(token, logit)` for each token of a row.
template <typename Visit>
__device__ void visit_row(const float* logits, int size, Visit visit) {
  for (int first = threadIdx.x; first < size; first += kDepth * kThreads) {
    float values[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i)
      values[i] = first + i * kThreads < size ? logits[first + i * kThreads] : 0;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (first + i * kThreads < size) visit(first + i * kThreads, values[i]);
    }
  }
}

__global__ void __launch_bounds__(kThreads) assess_row(const __grid_constant__ AssessOp op) {
  __shared__ Rank ranks[kThreads / kWarp];
  __shared__ float sums[kThreads / kWarp];
  await_earlier_kernels();
  float* values = row_of<float>(op.logits, blockIdx.x);
  const int size = op.logits.cols;

  Rank best = 0;
  visit_row(values, size, [&](int token, float logit) {
    best = max(best, Rank{key_of(logit)} << 32 | static_cast<uint32_t>(~token));
  });
  best = reduce_block(best, Rank{0}, ranks, Max{});
  const int likeliest = static_cast<int>(~best);
  const float largest = value_of(best >> 32);
  const float coldness = 1 / op.temperature;

  // The likeliest token's weight of 1 stays out of the sum, where it would swallow a settled row's entropy.
  float others = 0;
  float depths = 0;
  visit_row(values, size, [&](int token, float logit) {
    const float depth = (largest - logit) * coldness;
    const float weight = __expf(-depth);
    if (token == likeliest || weight == 0) return;
    others += weight;
    depths += weight * depth;
  });
  others = reduce_block(others, 0.0F, sums, Sum{});
  depths = reduce_block(depths, 0.0F, sums, Sum{});
  const float scale = 1 / (1 + others);

  const int proposal = op.proposals[blockIdx.x];
  visit_row(values, size, [&](int token, float logit) {
    const float probability = __expf((logit - largest) * coldness) * scale;
    values[token] = probability;
    if (token == proposal) op.confidences[blockIdx.x] = probability;
  });
  if (threadIdx.x > 0) return;
  op.cells[blockIdx.x].likeliest = likeliest;
  op.cells[blockIdx.x].entropy = log1pf(others) + depths * scale;
}

__global__ void select_cells(const __grid_constant__ SelectOp op) {
  admit_next_kernel();
  await_earlier_kernels();
  const int index = blockIdx.x * kSelectThreads + threadIdx.x;
  if (index < op.length) select_cell(op, index);
}

}  // namespace

void Denoising::assess(const AssessOp& op) {
  device_.launch(assess_row, {dim3(op.logits.rows), kThreads}, op);
}

void Denoising::select(const SelectOp& op) {
  device_.launch(select_cells, {dim3(divide_up(op.length, kSelectThreads)), kSelectThreads}, op);
}

}  // namespace treadle::cuda
