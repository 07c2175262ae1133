#pragma once

#include "backend/cpu/kernels/math.h"

namespace treadle::cpu::TREADLE_ISA {

inline void rope_table(const Rope& rope, int position, float* table) {
  const int pairs = rope.dims / 2;
  float* sines = table + rope.dims;
  for (int pair = 0; pair < pairs; pair += kLanes) {
    const int count = pairs - pair;
    const Turn turn = turn_by(load_up_to(rope.frequencies + pair, count) * static_cast<float>(position));
    store_up_to(table + pair, count, turn.cosine * rope.scale);
    store_up_to(sines + pair, count, turn.sine * rope.scale);
  }
  if (!rope.interleaved) return;
  for (int i = rope.dims - 1; i >= 0; --i) {
    table[i] = table[i / 2];
    sines[i] = i % 2 == 0 ? -sines[i / 2] : sines[i / 2];
  }
}

inline void rotate(const Rope& rope, const float* table, float* head) {
  const int turned = rope.interleaved ? rope.dims : rope.dims / 2;
  for (int i = 0; i < turned; i += kLanes) {
    const int count = turned - i;
    const F32 cosine = load_up_to(table + i, count);
    const F32 sine = load_up_to(table + rope.dims + i, count);
    const F32 first = load_up_to(head + i, count);
    if (rope.interleaved) {
      store_up_to(head + i, count, first * cosine + swap_lanes<1>(first) * sine);
    } else {
      const F32 second = load_up_to(head + turned + i, count);
      store_up_to(head + i, count, first * cosine - second * sine);
      store_up_to(head + turned + i, count, second * cosine + first * sine);
    }
  }
}

inline void to_saturated_f16(const float* source, int count, uint16_t* target) {
  for (int i = 0; i < count; i += kLanes) {
    store_f16(target + i, min(splat(65504), max(splat(-65504), load_up_to(source + i, count - i))));
  }
}

inline void cache_token(const KvHead& head, int token, const float* key, const float* value) {
  const int dim = head.dim;
  const int slot = token % kPageTokens;
  uint16_t halves[kMaxHeadDim];
  to_saturated_f16(value, dim, halves);
  std::memcpy(head.values(token / kPageTokens) + slot * dim, halves, dim * sizeof halves[0]);
  to_saturated_f16(key, dim, halves);
  uint16_t* keys = head.keys(token / kPageTokens) + slot;
  for (int i = 0; i < dim; ++i) keys[i * kPageTokens] = halves[i];
}

/// Attention of up to kRows queries over one piece. A token that a query does not see weighs exactly zero,
/// so the query's bits do not depend on its neighbours.
template <int kRows>
class PieceAttention {
 public:
  PieceAttention(const KvHead& head, int piece, std::span<const Query> queries)
      : head_(head),
        queries_(queries),
        origin_(piece * kPieceTokens),
        begin_(std::max(origin_, queries.front().begin)),
        end_(std::min(origin_ + kPieceTokens, queries.back().end)) {}

  void run(float scale, PartialAttention* results) {
    const int count = static_cast<int>(queries_.size());
    const int stride = PartialAttention::stride(head_.dim);
    for (int row = 0; row < count; ++row) {
      PartialAttention& result = results[row * stride];
      result = {-FLT_MAX, 0};
      for (int i = 0; i < round_up(head_.dim, kWidth); i += kLanes) store(result.values() + i, F32{});
    }
    if (begin_ >= end_) return;
    score(scale);
    for (int row = 0; row < count; ++row) weigh(row, results[row * stride]);
    float* outputs[kRows];
    for (int row = 0; row < kRows; ++row) outputs[row] = results[query_of(row) * stride].values();
    mix(outputs);
  }

 private:
  static constexpr int kVectors = std::min(4, 2 * kTileRows / kRows);
  static constexpr int kWidth = kVectors * kLanes;
  using Sums = F32[kRows * kVectors];

  /// sums += left * right, reading as many bytes of `upcoming` ahead as it reads of `right`.
  TREADLE_INLINE static void accumulate(Sums& sums, const float* const (&left)[kRows], const uint16_t* right,
                                        ptrdiff_t right_stride, int depth, const uint16_t*& upcoming) {
    for (ptrdiff_t i = 0; i < depth; ++i, right += right_stride, upcoming += kWidth) {
      prefetch<2 * kWidth>(upcoming);
      F32 cached[kVectors];
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part) cached[part] = load_f16(right + part * kLanes);
      TREADLE_UNROLL
      for (int j = 0; j < kRows * kVectors; ++j) {
        sums[j] = fma(cached[j % kVectors], splat(left[j / kVectors][i]), sums[j]);
      }
    }
  }

  int first_page() const { return begin_ / kPageTokens; }
  int last_page() const { return (end_ - 1) / kPageTokens; }
  /// Spare rows repeat the last query.
  size_t query_of(size_t row) const { return std::min(row, queries_.size() - 1); }

  void score(float scale) {
    const float* left[kRows];
    TREADLE_UNROLL
    for (int row = 0; row < kRows; ++row) left[row] = queries_[query_of(row)].values;
    for (int page = first_page(); page <= last_page(); ++page) {
      const uint16_t* upcoming = page < last_page() ? head_.keys(page + 1) : head_.values(first_page());
      const int start = page * kPageTokens;
      for (int slot = 0; slot < std::min(kPageTokens, end_ - start); slot += kWidth) {
        Sums sums;
        TREADLE_UNROLL
        for (F32& sum : sums) sum = F32{};
        accumulate(sums, left, head_.keys(page) + slot, kPageTokens, head_.dim, upcoming);
        TREADLE_UNROLL
        for (int j = 0; j < kRows * kVectors; ++j) {
          store(&weights_[j / kVectors][start + slot - origin_ + j % kVectors * kLanes], sums[j] * scale);
        }
      }
    }
  }

  /// Turns a row's scores into weights.
  void weigh(int row, PartialAttention& result) {
    const int seen_begin = queries_[row].begin - origin_;
    const int seen_end = queries_[row].end - origin_;
    const int first = (begin_ - origin_) / kLanes * kLanes;
    const int end = end_ - origin_;
    float* weights = weights_[row];
    F32 highest = splat(-FLT_MAX);
    for (int i = first; i < end; i += kLanes) {
      F32 scores = load(weights + i);
      if (i < seen_begin || i + kLanes > seen_end) {
        const I32 tokens = lane_numbers() + i;
        scores = tokens >= seen_begin ? scores : splat(-INFINITY);
        scores = tokens < seen_end ? scores : splat(-INFINITY);
        store(weights + i, scores);
      }
      highest = max(scores, highest);
    }
    const float largest = max_of_lanes(highest);
    F32 total{};
    for (int i = first; i < end; i += kLanes) {
      const F32 weight = exp(load(weights + i) - largest);
      store(weights + i, weight);
      total += weight;
    }
    result = {largest, sum_of_lanes(total)};
  }

  void mix(float* const (&outputs)[kRows]) {
    const int dim = head_.dim;
    for (int page = first_page(); page <= last_page(); ++page) {
      const int first = std::max(begin_, page * kPageTokens);
      const int depth = std::min(end_, (page + 1) * kPageTokens) - first;
      const uint16_t* values = head_.values(page) + first % kPageTokens * dim;
      const uint16_t* upcoming = page < last_page()           ? head_.values(page + 1)
                                 : end_ < queries_.back().end ? head_.keys(page + 1)
                                                              : values;
      const float* left[kRows];
      TREADLE_UNROLL
      for (int row = 0; row < kRows; ++row) left[row] = &weights_[query_of(row)][first - origin_];
      for (int i = 0; i < dim; i += kWidth) {
        Sums sums;
        TREADLE_UNROLL
        for (int j = 0; j < kRows * kVectors; ++j) {
          sums[j] = load(outputs[j / kVectors] + i + j % kVectors * kLanes);
        }
        accumulate(sums, left, values + i, dim, depth, upcoming);
        TREADLE_UNROLL
        for (int j = 0; j < kRows * kVectors; ++j) {
          store(outputs[j / kVectors] + i + j % kVectors * kLanes, sums[j]);
        }
      }
    }
  }

  KvHead head_;
  std::span<const Query> queries_;
  int origin_;
  int begin_;  // The tokens of the piece that some query sees.
  int end_;
  alignas(kCacheLine) float weights_[kRows][kPieceTokens];
};

inline void attend(const KvHead& head, int piece, std::span<const Query> queries, float scale,
                   PartialAttention* results) {
  for (size_t first = 0; first < queries.size(); first += kTileRows) {
    const auto tile = queries.subspan(first, std::min<size_t>(kTileRows, queries.size() - first));
    PartialAttention* tile_results = results + first * PartialAttention::stride(head.dim);
    if (tile.size() == 1) {
      PieceAttention<1>(head, piece, tile).run(scale, tile_results);
    } else if (tile.size() == 2) {
      PieceAttention<2>(head, piece, tile).run(scale, tile_results);
    } else if (tile.size() <= 4) {
      PieceAttention<4>(head, piece, tile).run(scale, tile_results);
    } else {
      PieceAttention<kTileRows>(head, piece, tile).run(scale, tile_results);
    }
  }
}

inline void merge(PartialAttention& sum, const PartialAttention& piece, int dim) {
  const float largest = std::max(sum.largest, piece.largest);
  const F32 kept = exp(splat(sum.largest - largest));
  const F32 added = exp(splat(piece.largest - largest));
  sum = {largest, sum.total * kept[0] + piece.total * added[0]};
  for (int i = 0; i < dim; i += kLanes) {
    store(sum.values() + i, fma(load(piece.values() + i), added, load(sum.values() + i) * kept));
  }
}

}  // namespace treadle::cpu::TREADLE_ISA
