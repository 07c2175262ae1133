#pragma once

#include "backend/attention_op.h"
#include "backend/cuda/primitives.cuh"

namespace treadle::cuda {

/// Normalises and turns heads of up to kDim columns. A warp works on a head, and each lane on a few pairs of
/// it. Only `load` reads what a step's kernels write.
template <int kDim>
class HeadPreparer {
 public:
  static constexpr int kPairs = kDim / 2 / kWarp;

  struct Head {
    float2 pairs[kPairs];
  };

  /// A norm may lack weights. Only the first `turned_dims` of the rope's apply.
  __device__ HeadPreparer(const Tensor& source, int dim, const Norm& norm, const Rope& rope, int turned_dims)
      : source_(source),
        rope_(rope),
        dim_(dim),
        turned_(turned_dims / 2),
        normalizes_(norm.kind != Norm::Kind::none),
        epsilon_(norm.epsilon) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int index = lane_index() + i * kWarp;
      const bool halves = index < turned_ && !rope.interleaved;
      Pair& pair = pairs_[i];
      pair = {halves ? index : 2 * index, halves ? index + turned_ : 2 * index + 1, {1, 1}, 1, 0};
      if (normalizes_ && norm.weight != nullptr && pair.first < dim)
        pair.weights = {norm.weight[pair.first], norm.weight[pair.second]};
    }
  }

  /// Sets the row of the heads to come, and a factor for them.
  __device__ void aim(const Batch& batch, int row, float scale) {
    const bool has_axes = batch.position_axes > 1 && rope_.axes != nullptr;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int index = lane_index() + i * kWarp;
      pairs_[i].cosine = scale;
      if (index >= turned_) continue;
      const int position = batch.positions[(has_axes ? rope_.axes[index] * batch.rows : 0) + row];
      const float angle = reduced(__fmul_rn(static_cast<float>(position), rope_.frequencies[index]));
      pairs_[i].cosine = __cosf(angle) * (rope_.scale * scale);
      pairs_[i].sine = __sinf(angle) * (rope_.scale * scale);
    }
  }

  /// T is the source's type.
  template <typename T>
  __device__ Head load(int row, int head) const {
    const T* source = row_of<T>(source_, row) + head * dim_;
    Head values{};
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (pairs_[i].first < dim_) values.pairs[i] = {source[pairs_[i].first], source[pairs_[i].second]};
    }
    return values;
  }

  /// Calls `store(column, value)` for all kDim columns.
  template <typename Store>
  __device__ void finish(const Head& head, Store store) const {
    const float factor = normalizes_ ? norm_factor(head) : 1;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const Pair& pair = pairs_[i];
      const float x = head.pairs[i].x * factor * pair.weights.x;
      const float y = head.pairs[i].y * factor * pair.weights.y;
      store(pair.first, fmaf(x, pair.cosine, -y * pair.sine));
      store(pair.second, fmaf(y, pair.cosine, x * pair.sine));
    }
  }

 private:
  struct Pair {
    int first;
    int second;
    float2 weights;
    float cosine;
    float sine;
  };

  /// The hardware's sine is accurate only near zero. 2 pi is split into two floats.
  __device__ static float reduced(float angle) {
    const float turns = rintf(angle * 0.15915494F);
    return fmaf(turns, 1.7484555e-7F, fmaf(turns, -6.2831855F, angle));
  }

  __device__ float norm_factor(const Head& head) const {
    float sum = 0;
#pragma unroll
    for (const float2 value : head.pairs) sum = fmaf(value.x, value.x, fmaf(value.y, value.y, sum));
    return rsqrtf(__fadd_rn(__fdividef(reduce_lanes(sum, Sum{}), static_cast<float>(dim_)), epsilon_));
  }

  const Tensor& source_;
  const Rope& rope_;
  int dim_;
  int turned_;
  bool normalizes_;
  float epsilon_;
  Pair pairs_[kPairs];
};

/// Calls `use(std::integral_constant<int, width>)` with the narrowest width that holds a head.
template <int kWidest, int kDim = 64, typename Use>
void with_head_width(int head_dim, Use use) {
  if constexpr (kDim < kWidest) {
    if (head_dim > kDim) return with_head_width<kWidest, 2 * kDim>(head_dim, use);
  }
  use(std::integral_constant<int, kDim>{});
}

}  // namespace treadle::cuda
