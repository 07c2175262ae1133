#pragma once

#include "backend/cpu/kernels/attend_packed.h"

namespace treadle::cpu::TREADLE_ISA {

/// Runs a page ahead of a kernel through the scattered stretches of the cache that it is going to read. Two
/// pages would crowd a first-level cache of 32 KiB, which halves the speed, so it fills the second.
class Lookahead {
 public:
  struct Stretch {
    const std::byte* begin;
    const std::byte* end;
  };

  /// The last stretch is repeated for as long as the kernel goes on.
  Lookahead(const Stretch* first, const Stretch* last) : now_(*first), stretch_(first), last_(last) {}

  template <int kBytes>
  TREADLE_INLINE void advance() {
    prefetch<kBytes, Cache::second>(now_.begin);
    now_.begin += kBytes;
    if (now_.begin < now_.end) [[likely]] {
      return;
    }
    if (stretch_ != last_) ++stretch_;
    now_ = *stretch_;
  }

 private:
  Stretch now_;
  const Stretch* stretch_;
  const Stretch* last_;
};

/// Makes them those of no tokens, in their first `width` values.
TREADLE_INLINE void clear_partials(PartialAttention* results, size_t count, int width, int stride) {
  for (; count > 0; --count, results += stride) {
    *results = {-FLT_MAX, 0};
    for (int i = 0; i < width; i += kLanes) store(results->values() + i, F32{});
  }
}

/// Turns a query's scores for the piece that starts at `origin` into weights, from its token `first`, a
/// multiple of kLanes, up to `end`. Returns the head of its partial attention.
TREADLE_INLINE PartialAttention weigh_scores(const Query& query, int origin, int first, int end,
                                             float* weights) {
  const int seen_begin = query.begin - origin;
  const int seen_end = query.end - origin;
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
    const F32 weight = exp2((load(weights + i) - largest) * std::numbers::log2e_v<float>);
    store(weights + i, weight);
    total += weight;
  }
  return {largest, sum_of_lanes(total)};
}

/// Attention of up to kRows queries over one piece. A token that a query does not see weighs exactly zero,
/// so the query's bits do not depend on its neighbours.
template <int kRows>
class PieceAttention {
 public:
  PieceAttention(const PieceWork& work, std::span<const Query> queries)
      : head_(work.head),
        queries_(queries),
        origin_(work.piece * kPieceTokens),
        begin_(std::max(origin_, queries.front().begin)),
        end_(std::min(origin_ + kPieceTokens, queries.back().end)) {}

  void run(float scale, const std::byte* next_keys, PartialAttention* results) {
    const int stride = PartialAttention::stride(head_.dim);
    clear_partials(results, queries_.size(), round_up(head_.dim, kWidth), stride);
    if (begin_ >= end_) return;
    Lookahead lookahead = plan_reads(next_keys);
    score(scale, lookahead);
    for (int row = 0; row < kRows; ++row) {
      results[query_of(row) * stride] =
          weigh_scores(queries_[query_of(row)], origin_, (begin_ - origin_) / kLanes * kLanes, end_ - origin_,
                       weights_ + row * kRowStride);
    }
    mix(results, lookahead);
  }

 private:
  static constexpr int kVectors = std::min(4, 2 * kTileRows / kRows);
  static constexpr int kWidth = kVectors * kLanes;

  /// sums += left * right, where each vector of a row of `right` lies at its own offset.
  template <int kParts>
  TREADLE_INLINE static void accumulate(F32 (&sums)[kRows * kParts], const float* left, const uint16_t* right,
                                        const int (&offsets)[kParts], ptrdiff_t right_stride, int depth,
                                        Lookahead& shared_lookahead) {
    const auto step = [&]() __attribute__((always_inline)) {
      F32 cached[kParts];
      TREADLE_UNROLL
      for (int part = 0; part < kParts; ++part) cached[part] = load_f16(right + offsets[part]);
      TREADLE_UNROLL
      for (int j = 0; j < kRows * kParts; ++j)
        sums[j] = fma(cached[j % kParts], splat(left[j / kParts * kRowStride]), sums[j]);
      ++left;
      right += right_stride;
    };
    Lookahead lookahead = shared_lookahead;
    for (int pairs = depth / 2; pairs > 0; --pairs) {
      lookahead.advance<2 * kParts * kLanes * sizeof *right>();
      step();
      step();
    }
    if (depth % 2 != 0) step();
    shared_lookahead = lookahead;
  }

  int first_page() const { return begin_ / kPageTokens; }
  int last_page() const { return (end_ - 1) / kPageTokens; }
  /// Spare rows repeat the last query.
  size_t query_of(size_t row) const { return std::min(row, queries_.size() - 1); }

  int slots_in(int page) const { return std::min(kPageTokens, end_ - page * kPageTokens); }

  Lookahead::Stretch stretch_of(const std::byte* start, int page, int slots, const PackedSide& side) const {
    return {start, start + (head_.is_plain(page) ? slots * head_.dim * sizeof(uint16_t) : side.bytes)};
  }

  /// The first page of keys is left out: the work before this one asked for it.
  Lookahead plan_reads(const std::byte* next_keys) {
    Lookahead::Stretch* last = upcoming_;
    for (int page = first_page() + 1; page <= last_page(); ++page)
      *last++ =
          stretch_of(head_.keys(page), page, round_up(slots_in(page), kStripTokens), head_.layout->keys);
    for (int page = first_page(); page <= last_page(); ++page)
      *last++ = stretch_of(head_.values(page), page, slots_in(page), head_.layout->values);
    *last = stretch_of(next_keys, last_page(), kPageTokens, head_.layout->keys);
    return {upcoming_, last};
  }

  float* weights_of(int page) { return weights_ + (page * kPageTokens - origin_); }

  void score_plain(const float* left, int page, Lookahead& lookahead) {
    const auto* keys = reinterpret_cast<const uint16_t*>(head_.keys(page));
    for (int slot = 0; slot < slots_in(page); slot += kWidth) {
      // Vectors past the last token repeat the last one, so as to fetch nothing more.
      int offsets[kVectors];
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part)
        offsets[part] =
            head_.key_offset(std::min(slot + part * kLanes, (slots_in(page) - 1) / kLanes * kLanes));
      F32 sums[kRows * kVectors];
      TREADLE_UNROLL
      for (F32& sum : sums) sum = F32{};
      accumulate(sums, left, keys, offsets, kStripTokens, head_.dim, lookahead);
      float* scores = weights_of(page) + slot;
      TREADLE_UNROLL
      for (int j = 0; j < kRows * kVectors; ++j)
        store(scores + j / kVectors * kRowStride + j % kVectors * kLanes, sums[j]);
    }
  }

  void score(float scale, Lookahead& lookahead) {
    alignas(kCacheLine) float left[kRows * kRowStride];
    for (int row = 0; row < kRows; ++row) {
      const float* query = queries_[query_of(row)].values;
      for (int i = 0; i < head_.dim; i += kLanes)
        store(left + row * kRowStride + i, load_up_to(query + i, head_.dim - i) * scale);
    }
    int page = first_page();
    for (; page <= last_page() && head_.is_plain(page); ++page) score_plain(left, page, lookahead);
    if (page > last_page()) return;
    const CodeProduct<kRows> product(head_.layout->keys, left, head_.dim, head_.layout->keys.group_size);
    for (; page <= last_page(); ++page) {
      const PackedReader keys(head_.layout->keys, head_.keys(page), upcoming_[page - first_page()].begin);
      score_packed(product, keys, head_.dim, slots_in(page), weights_of(page));
    }
  }

  /// Adds to kParts vectors of each output, from the dimension `first` on.
  template <int kParts>
  TREADLE_INLINE static void mix_vectors(const uint16_t* values, const Mixture<kRows>& mixture, int first,
                                         Lookahead& lookahead) {
    const auto& [weights, first_slot, end_slot, dim, outputs] = mixture;
    int offsets[kParts];
    TREADLE_UNROLL
    for (int part = 0; part < kParts; ++part) offsets[part] = part * kLanes;
    F32 sums[kRows * kParts];
    TREADLE_UNROLL
    for (int j = 0; j < kRows * kParts; ++j)
      sums[j] = load(outputs[j / kParts] + first + j % kParts * kLanes);
    accumulate(sums, weights + first_slot, values + first_slot * dim + first, offsets, dim,
               end_slot - first_slot, lookahead);
    TREADLE_UNROLL
    for (int j = 0; j < kRows * kParts; ++j)
      store(outputs[j / kParts] + first + j % kParts * kLanes, sums[j]);
  }

  void mix_plain(int page, const Mixture<kRows>& mixture, Lookahead& lookahead) const {
    const auto* values = reinterpret_cast<const uint16_t*>(head_.values(page));
    int i = 0;
    for (; i + kLanes < head_.dim; i += kWidth) mix_vectors<kVectors>(values, mixture, i, lookahead);
    if (i < head_.dim) mix_vectors<1>(values, mixture, i, lookahead);
  }

  void mix(PartialAttention* results, Lookahead& lookahead) {
    const Lookahead::Stretch* upcoming = upcoming_ + (last_page() + 1 - first_page());
    for (int page = first_page(); page <= last_page(); ++page, ++upcoming) {
      Mixture<kRows> mixture = {weights_of(page), std::max(0, begin_ - page * kPageTokens), slots_in(page),
                                head_.dim};
      for (int row = 0; row < kRows; ++row)
        mixture.outputs[row] = results[query_of(row) * PartialAttention::stride(head_.dim)].values();
      if (head_.is_plain(page)) {
        mix_plain(page, mixture, lookahead);
      } else {
        mix_packed(mixture, PackedReader(head_.layout->values, head_.values(page), upcoming->begin),
                   static_cast<int>(queries_.size()));
      }
    }
  }

  KvHead head_;
  std::span<const Query> queries_;
  int origin_;
  int begin_;  // The tokens of the piece that some query sees.
  int end_;
  Lookahead::Stretch upcoming_[2 * kPieceTokens / kPageTokens];  // What follows each page that is read.
  alignas(kCacheLine) float weights_[kRows * kRowStride];
};

inline void attend(const PieceWork& work, PartialAttention* results) {
  const int dim = work.head.dim;
  for (std::span<const Query> rest = work.queries; !rest.empty();
       results += kTileRows * PartialAttention::stride(dim)) {
    const auto tile = rest.first(std::min<size_t>(kTileRows, rest.size()));
    rest = rest.subspan(tile.size());
    // Rows lie too far apart for the processor to guess the next.
    for (int i = 0; i < dim; i += kCacheLine / 4) {
      for (size_t row = 0; row < std::min<size_t>(kTileRows, rest.size()); ++row)
        prefetch<1>(rest[row].values + i);
      for (const Query& query : tile) prefetch<1, Cache::second>(query.output + i);
    }
    if (tile.size() == 1) {
      PieceAttention<1>(work, tile).run(work.scale, work.next_keys, results);
    } else if (tile.size() == 2) {
      PieceAttention<2>(work, tile).run(work.scale, work.next_keys, results);
    } else if (tile.size() <= 4) {
      PieceAttention<4>(work, tile).run(work.scale, work.next_keys, results);
    } else {
      PieceAttention<kTileRows>(work, tile).run(work.scale, work.next_keys, results);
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
