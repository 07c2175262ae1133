#pragma once

#include "backend/cuda/linear.h"
#include "backend/cuda/primitives.cuh"

// Norms of rows. An RMS norm can take one pass: its weights are applied to the inputs, and its factor later
// to the sums.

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

/// Of raw rows that are weighed. Only split ones may lack a norm, so that the others are spared the check.
template <bool kMaySplit>
__device__ bool has_norm(const RawRows& rows) {
  return !kMaySplit || rows.norm.kind != Norm::Kind::none;
}

/// Four bfloat16 values of a row's first line, or of the second that a split row has.
__device__ inline uint2 line_values(float4 x, int line) {
  const uint2 rounded{pack(x.x, x.y), pack(x.z, x.w)};
  if (line == 0) return rounded;
  const auto rest = [](float first, float second, uint32_t pair) {
    return pack(__fsub_rn(first, unpack(pair).x), __fsub_rn(second, unpack(pair).y));
  };
  return {rest(x.x, x.y, rounded.x), rest(x.z, x.w, rounded.y)};
}

/// Called by kNormThreads threads. Waits for earlier kernels, calls `store(index, four values)`, and
/// leaves each warp's sum of squares in `squares`.
template <bool kMaySplit, int kInFlight = 4, typename Store>
__device__ void weigh_row(const RawRows& rows, int row, float* squares, Store store) {
  const unsigned count = rows.tensor.cols / 4;
  const auto load = [&](const float* numbers, unsigned first, float4(&target)[kInFlight]) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned index = first + i * kNormThreads;
      target[i] = index < count ? __ldcg(reinterpret_cast<const float4*>(numbers) + index) : float4{};
    }
  };
  const bool normalizes = has_norm<kMaySplit>(rows);
  if (normalizes) prefetch_norm(rows);
  float4 weights[kInFlight];
#pragma unroll
  for (float4& weight : weights) weight = {1, 1, 1, 1};
  if (normalizes) load(rows.norm.weight, threadIdx.x, weights);
  await_earlier_kernels();
  const float* source = static_cast<float*>(rows.tensor.data) + row_offset(rows, row);
  float sum = 0;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < count; first += kInFlight * kNormThreads) {
    float4 values[kInFlight];
    load(source, first, values);
    if (first >= kNormThreads && normalizes) load(rows.norm.weight, first, weights);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned index = first + i * kNormThreads;
      const float4 x = values[i];
      const float4 w = weights[i];
      sum = fmaf(x.x, x.x, fmaf(x.y, x.y, fmaf(x.z, x.z, fmaf(x.w, x.w, sum))));
      const float4 weighed{x.x * w.x, x.y * w.y, x.z * w.z, x.w * w.w};
      if (index < count) store(index, weighed);
    }
  }
  sum = reduce_lanes(sum, Sum{});
  if (lane_index() == 0) squares[threadIdx.x / kWarp] = sum;
}

__device__ inline float sum_of_warps(const float* sums) {
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kNormWarps; ++warp) sum += sums[warp];
  return sum;
}

template <bool kMaySplit>
__device__ float norm_factor(const RawRows& rows, const float* squares) {
  if (!has_norm<kMaySplit>(rows)) return 1;
  return rsqrtf(
      __fadd_rn(__fdividef(sum_of_warps(squares), static_cast<float>(rows.tensor.cols)), rows.norm.epsilon));
}

/// Four values from `first` on; those from `count` on read as `padding`.
template <typename T>
__device__ float4 load_four(const T* values, int first, int count, float padding = 0) {
  if constexpr (std::is_same_v<T, float>) {
    if (first + 4 <= count && reinterpret_cast<uintptr_t>(values) % 16 == 0) {
      return *reinterpret_cast<const float4*>(values + first);
    }
  } else if (first + 4 <= count && reinterpret_cast<uintptr_t>(values) % 8 == 0) {
    const uint2 bits = *reinterpret_cast<const uint2*>(values + first);
    return {unpack(bits.x).x, unpack(bits.x).y, unpack(bits.y).x, unpack(bits.y).y};
  }
  const auto load = [&](int i) {
    return first + i < count ? static_cast<float>(values[first + i]) : padding;
  };
  return {load(0), load(1), load(2), load(3)};
}

/// A barrier for the first kNormThreads threads of a block.
__device__ inline void sync_norm_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kNormThreads) : "memory");
}

/// A row with any norm applied in full. Thread t of the first kNormThreads has the fours of columns t,
/// t + kNormThreads and so on.
template <typename T>
class NormalizedRow {
 public:
  /// Waits for earlier kernels. `exchange` is shared memory with a float for each warp.
  __device__ NormalizedRow(const RawRows& source, int row, float* exchange)
      : norm_(source.norm), count_(source.tensor.cols) {
    if (norm_.kind != Norm::Kind::none) prefetch_norm(source);
    await_earlier_kernels();
    values_ = static_cast<const T*>(source.tensor.data) + row_offset(source, row);
    if (norm_.kind == Norm::Kind::layer) {
      mean_ = average(exchange, Sum{});
      sync_norm_threads();
    }
    if (norm_.kind != Norm::Kind::none)
      factor_ = rsqrtf(average(exchange, [](float x, float sum) { return fmaf(x, x, sum); }) + norm_.epsilon);
  }

  /// Calls `use(first column, four values)` for the thread's share of `width` columns, padded with zeros.
  template <typename Use>
  __device__ void visit(int width, Use use) const {
#pragma unroll 4
    for (int i = 4 * threadIdx.x; i < width; i += kStride) {
      float4 x = load_four(values_, i, count_);
      if (norm_.kind != Norm::Kind::none) {
        const float4 w = load_four(norm_.weight, i, count_);
        const float4 b = norm_.bias == nullptr ? float4{} : load_four(norm_.bias, i, count_);
        x = {(x.x - mean_) * factor_ * w.x + b.x, (x.y - mean_) * factor_ * w.y + b.y,
             (x.z - mean_) * factor_ * w.z + b.z, (x.w - mean_) * factor_ * w.w + b.w};
      }
      use(i, x);
    }
  }

 private:
  static constexpr int kStride = 4 * kNormThreads;

  template <typename Add>
  __device__ float average(float* exchange, Add add) const {
    float sum = 0;
#pragma unroll 4
    for (int i = 4 * threadIdx.x; i < count_; i += kStride) {
      const float4 x = load_four(values_, i, count_, mean_);
      sum = add(x.x - mean_, add(x.y - mean_, add(x.z - mean_, add(x.w - mean_, sum))));
    }
    sum = reduce_lanes(sum, Sum{});
    if (lane_index() == 0) exchange[threadIdx.x / kWarp] = sum;
    sync_norm_threads();
    return __fmul_rn(sum_of_warps(exchange), __frcp_rn(static_cast<float>(count_)));
  }

  const Norm& norm_;
  int count_;
  const T* values_;
  float mean_ = 0;
  float factor_ = 1;
};

/// Writes a `NormalizedRow` in bfloat16. `second_line` is for a split row.
template <typename T>
__device__ void normalize_row(const RawRows& source, int row, float* exchange, uint16_t* target, int width,
                              uint16_t* second_line = nullptr) {
  NormalizedRow<T>(source, row, exchange).visit(width, [&](int column, float4 x) {
    *reinterpret_cast<uint2*>(target + column) = line_values(x, 0);
    if (second_line != nullptr) *reinterpret_cast<uint2*>(second_line + column) = line_values(x, 1);
  });
}

}  // namespace treadle::cuda
