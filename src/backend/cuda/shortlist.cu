#include "backend/cuda/primitives.cuh"
#include "backend/cuda/shortlist.h"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kLogitsPerBlock = 4096;

/// A warp finds one cluster's rank by counting the better ones.
__global__ void list_members(const __grid_constant__ ShortlistOp op) {
  admit_next_kernel();
  await_earlier_kernels();
  const int cluster = blockIdx.y * kWarps + warp_index();
  if (cluster >= op.scores.cols) return;
  const float* scores = row_of<float>(op.scores, blockIdx.x);
  const float own = fmaxf(scores[cluster], -INFINITY);
  int rank = 0;
  for (int other = lane_index(); other < op.scores.cols; other += kWarp) {
    const float score = fmaxf(scores[other], -INFINITY);
    rank += score > own || (score == own && other < cluster) ? 1 : 0;
  }
  rank = reduce_lanes(rank, Sum{});
  if (rank >= op.chosen) return;
  int32_t* tokens = op.tokens + (blockIdx.x * op.chosen + rank) * op.cluster_size;
  for (int i = lane_index(); i < op.cluster_size; i += kWarp)
    tokens[i] = op.members[cluster * op.cluster_size + i];
}

/// A warp takes one listed token.
__global__ void multiply_listed(const __grid_constant__ ShortlistLogitsOp op) {
  admit_next_kernel();
  await_earlier_kernels();
  const int index = blockIdx.y * kWarps + warp_index();
  if (index >= op.products.cols) return;
  const float* input = row_of<float>(op.input, blockIdx.x);
  const float* vector = row_of<float>(op.vectors, blockIdx.x * op.products.cols + index);
  float sum = 0;
  for (int i = lane_index(); i < op.input.cols; i += kWarp) sum = fmaf(input[i], vector[i], sum);
  sum = reduce_lanes(sum, Sum{});
  if (lane_index() == 0) row_of<float>(op.products, blockIdx.x)[index] = sum;
}

/// A block fills a run of one row's logits, and then places the listed ones that fall within it.
__global__ void spread_logits(const __grid_constant__ ShortlistLogitsOp op) {
  __shared__ float exchange[kWarps];
  admit_next_kernel();
  await_earlier_kernels();
  const int listed = op.products.cols;
  const float* products = row_of<float>(op.products, blockIdx.x);
  float least = INFINITY;
  for (int i = threadIdx.x; i < listed; i += kThreads) least = fminf(least, products[i]);
  least = reduce_block(least, INFINITY, exchange, [](float left, float right) { return fminf(left, right); });

  float* logits = row_of<float>(op.logits, blockIdx.x);
  const int begin = blockIdx.y * kLogitsPerBlock;
  const int end = min(begin + kLogitsPerBlock, op.logits.cols);
  for (int token = begin + threadIdx.x; token < end; token += kThreads) logits[token] = least - 1;
  __syncthreads();
  for (int i = threadIdx.x; i < listed; i += kThreads) {
    if (const int token = op.tokens[blockIdx.x * listed + i]; token >= begin && token < end)
      logits[token] = products[i];
  }
}

}  // namespace

void Shortlist::list(const ShortlistOp& op) {
  device_.launch(list_members, {dim3(op.scores.rows, divide_up(op.scores.cols, kWarps)), kThreads}, op);
}

void Shortlist::score(const ShortlistLogitsOp& op) {
  device_.launch(multiply_listed, {dim3(op.input.rows, divide_up(op.products.cols, kWarps)), kThreads}, op);
  device_.launch(spread_logits, {dim3(op.input.rows, divide_up(op.logits.cols, kLogitsPerBlock)), kThreads},
                 op);
}

}  // namespace treadle::cuda
