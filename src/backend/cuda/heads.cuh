#pragma once

#include <type_traits>

#include "backend/cuda/attention.h"
#include "backend/cuda/primitives.cuh"

// What the attention kernels share. Each is compiled for a few widths, and pads heads with zeros.

namespace treadle::cuda {

/// A score below any real one. It is finite, so that differences between two of them are zero.
constexpr float kNoScore = -1e30F;

/// Calls `use(std::integral_constant<int, width>)` with the narrowest width that holds a head.
template <int kWidest, int kDim = 64, typename Use>
void with_head_width(const KvShape& shape, Use use) {
  if constexpr (kDim < kWidest) {
    if (shape.head_dim > kDim) return with_head_width<kWidest, 2 * kDim>(shape, use);
  }
  use(std::integral_constant<int, kDim>{});
}

enum class HeadKind : uint8_t { key, value, query };

/// Where a token's key or value is cached.
__device__ inline Bf16* cached(const AttentionOp& op, const Span& span, int head, HeadKind kind, int token) {
  auto* layer = reinterpret_cast<Bf16*>(static_cast<char*>(span.pages[token / kPageTokens]) + op.page_offset);
  return layer +
         ((2 * head + static_cast<int>(kind)) * kPageTokens + token % kPageTokens) * stored_dim(op.kv);
}

/// The first token that a row sees.
__device__ inline int window_start(const AttentionOp& op, int token) {
  return op.window > 0 ? max(0, token + 1 - op.window) : 0;
}

/// Starts to copy kRows consecutive tokens of one page, from `first` on. Those outside [begin, end) become
/// zeros, since their slots may hold anything. `thread` counts up to kThreads.
template <int kRows, int kThreads, typename Rows>
__device__ void load_tokens(const AttentionOp& op, const Span& span, int head, HeadKind kind, int first,
                            int begin, int end, Rows target, int thread) {
  constexpr int kPieces = Rows::kPieces;
  constexpr int kDim = 8 * kPieces;
  const int dim = stored_dim(op.kv);
  const bool any = first < end && first + kRows > begin;
  const Bf16* source = any ? cached(op, span, head, kind, first) : static_cast<const Bf16*>(op.output.data);
  const auto for_each_piece = [&](auto copy) {
#pragma unroll
    for (int i = 0; i < kRows * kPieces; i += kThreads) {
      copy(i / kPieces + thread / kPieces, i % kPieces + thread % kPieces);
    }
  };
  if (first >= begin && first + kRows <= end && dim == kDim) {
    for_each_piece(
        [&](int row, int piece) { copy_async(target.piece(row, piece), source + row * kDim + piece * 8); });
  } else {
    for_each_piece([&](int row, int piece) {
      const bool present = first + row >= begin && first + row < end && piece * 8 < dim;
      copy_async(target.piece(row, piece), source + (present ? row * dim + piece * 8 : 0), present);
    });
  }
}

/// Normalises and turns heads of one row. A warp works on a head, and each lane on a few pairs of it.
template <int kDim>
class HeadPreparer {
 public:
  /// Reads nothing that the step's kernels write.
  __device__ HeadPreparer(const AttentionOp& op, int row, HeadKind kind)
      : source_(kind == HeadKind::query ? op.queries
                : kind == HeadKind::key ? op.keys
                                        : op.values),
        row_(row),
        dim_(op.kv.head_dim) {
    const Norm& norm = kind == HeadKind::query ? op.query_norm : op.key_norm;
    normalizes_ = kind != HeadKind::value && norm.kind != Norm::Kind::none;
    epsilon_ = norm.epsilon;
    const int turned = kind == HeadKind::value ? 0 : op.rope.dims / 2;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int index = lane_index() + i * kWarp;
      const bool halves = index < turned && !op.rope.interleaved;
      Pair& pair = pairs_[i];
      pair = {halves ? index : 2 * index, halves ? index + turned : 2 * index + 1, {1, 1}, 1, 0};
      if (normalizes_ && pair.first < dim_)
        pair.weights = {norm.weight[pair.first], norm.weight[pair.second]};
      if (index < turned) {
        const float angle =
            reduced(__fmul_rn(static_cast<float>(op.batch.positions[row]), op.rope.frequencies[index]));
        pair.cosine = __cosf(angle) * op.rope.scale;
        pair.sine = __sinf(angle) * op.rope.scale;
      }
    }
  }

  /// Calls `store(head, column, value)` for all kDim columns of heads `first` onwards, short of `end`.
  template <int kHeads = 1, typename Store>
  __device__ void prepare(int first, int end, Store store) const {
    float2 values[kHeads][kPairs];
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      const Bf16* source = static_cast<const Bf16*>(source_.data) +
                           static_cast<size_t>(row_) * source_.stride + min(first + head, end - 1) * dim_;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        values[head][i] = {};
        if (pairs_[i].first < dim_) values[head][i] = {source[pairs_[i].first], source[pairs_[i].second]};
      }
    }
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      if (first + head >= end) break;
      const float factor = normalizes_ ? norm_factor(values[head]) : 1;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        const Pair& pair = pairs_[i];
        const float x = values[head][i].x * factor * pair.weights.x;
        const float y = values[head][i].y * factor * pair.weights.y;
        store(first + head, pair.first, __float2bfloat16(fmaf(x, pair.cosine, -y * pair.sine)));
        store(first + head, pair.second, __float2bfloat16(fmaf(y, pair.cosine, x * pair.sine)));
      }
    }
  }

 private:
  static constexpr int kPairs = kDim / 2 / kWarp;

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

  __device__ float norm_factor(const float2 (&values)[kPairs]) const {
    float sum = 0;
#pragma unroll
    for (const float2 value : values) sum = fmaf(value.x, value.x, fmaf(value.y, value.y, sum));
    return rsqrtf(__fadd_rn(__fdividef(reduce_lanes(sum, Sum{}), static_cast<float>(dim_)), epsilon_));
  }

  const Tensor& source_;
  int row_;
  int dim_;
  bool normalizes_;
  float epsilon_;
  Pair pairs_[kPairs];
};

}  // namespace treadle::cuda
