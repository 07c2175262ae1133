#pragma once

#include "backend/cuda/linear.h"
#include "backend/cuda/primitives.cuh"

// An RMS norm in one pass: its weights are applied to the inputs, and its factor later to the sums.

namespace treadle::cuda {

constexpr int kNormWarps = 8;
constexpr int kNormThreads = kNormWarps * kWarp;

__device__ inline size_t row_offset(const RawRows& rows, int row) {
  return static_cast<size_t>(rows.indices == nullptr ? row : rows.indices[row]) * rows.tensor.stride;
}

__device__ inline void prefetch_norm(const RawRows& rows) {
  for (int i = threadIdx.x * 32; i < rows.tensor.cols; i += kNormThreads * 32)
    prefetch_line(rows.norm.weight + i);
}

/// Called by kNormThreads threads. Calls `store(index, four bfloat16 values)`, and leaves each warp's sum
/// of squares in `squares`.
template <int kInFlight = 4, typename Store>
__device__ void weigh_row(const RawRows& rows, int row, float* squares, Store store) {
  const auto* values =
      reinterpret_cast<const float4*>(static_cast<float*>(rows.tensor.data) + row_offset(rows, row));
  const auto* weights = reinterpret_cast<const float4*>(rows.norm.weight);
  const int count = rows.tensor.cols / 4;
  float sum = 0;
  for (int first = threadIdx.x; first < count; first += kInFlight * kNormThreads) {
    float4 value[kInFlight];
    float4 weight[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int index = min(first + i * kNormThreads, count - 1);
      value[i] = __ldcg(values + index);
      weight[i] = __ldg(weights + index);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int index = first + i * kNormThreads;
      const float4 x = value[i];
      const float4 w = weight[i];
      if (index >= count) continue;
      sum = fmaf(x.x, x.x, fmaf(x.y, x.y, fmaf(x.z, x.z, fmaf(x.w, x.w, sum))));
      store(index, uint2{pack(x.x * w.x, x.y * w.y), pack(x.z * w.z, x.w * w.w)});
    }
  }
  sum = reduce_lanes(sum, Sum{});
  if (lane_index() == 0) squares[threadIdx.x / kWarp] = sum;
}

__device__ inline float norm_factor(const RawRows& rows, const float* squares) {
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kNormWarps; ++warp) sum += squares[warp];
  return rsqrtf(__fadd_rn(__fdividef(sum, static_cast<float>(rows.tensor.cols)), rows.norm.epsilon));
}

}  // namespace treadle::cuda
