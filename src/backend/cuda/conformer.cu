#include "backend/cuda/conformer.h"
#include "backend/cuda/primitives.cuh"

namespace treadle::cuda {
namespace {

/// A warp takes one head of one row.
__global__ void attend_nearby(const __grid_constant__ RelativeAttentionOp op) {
  __shared__ float scores[RelativeAttentionOp::kMaxWindow];
  admit_next_kernel();
  await_earlier_kernels();
  const int row = blockIdx.x;
  const int first_column = blockIdx.y * op.head_dim;
  const auto at = [&](const Tensor& tensor, int index, int i) {
    return load_value(tensor, index, first_column + i);
  };
  const int own = op.keys.rows - op.queries.rows + row;
  const int seen = min(op.distance_keys.rows, own + 1);
  float largest = -INFINITY;
  for (int distance = 0; distance < seen; ++distance) {
    float sum = 0;
    for (int i = lane_index(); i < op.head_dim; i += kWarp) {
      const float key = fmaf(at(op.keys, own - distance, i), op.key_scale, at(op.distance_keys, distance, i));
      sum = fmaf(at(op.queries, row, i) * op.query_scales[i], key, sum);
    }
    const float score = op.cap * tanhf(reduce_lanes(sum, Sum{}) / op.cap);
    largest = fmaxf(largest, score);
    if (lane_index() == 0) scores[distance] = score;
  }
  __syncwarp();

  for (int i = lane_index(); i < op.head_dim; i += kWarp) {
    float total = 0;
    float sum = 0;
    for (int distance = 0; distance < seen; ++distance) {
      const float weight = expf(scores[distance] - largest);
      total += weight;
      sum = fmaf(weight, at(op.values, own - distance, i), sum);
    }
    store_value(op.output, row, first_column + i, sum / total);
  }
}

}  // namespace

void Conformer::attend(const RelativeAttentionOp& op) {
  device_.launch(attend_nearby, {dim3(op.queries.rows, op.queries.cols / op.head_dim), kWarp}, op);
}

}  // namespace treadle::cuda
