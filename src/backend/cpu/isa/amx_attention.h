#pragma once

#include "backend/cpu/isa/amx.h"
#include "backend/cpu/kernels/attend.h"

// Attention in tile registers. A piece's keys and values are rounded to bfloat16 and laid out as right-hand
// operands, which pays once a few dozen queries share them.

namespace treadle::cpu::amx {

class TiledPiece {
 public:
  /// Rows of two tiles, and the numbers that one product sums over.
  static constexpr int kSide = 2 * kTileSide;

  /// Some query must see a token of the piece.
  explicit TiledPiece(const PieceWork& work)
      : head_(work.head),
        depth_(round_up(head_.dim, kSide)),
        origin_(work.piece * kPieceTokens),
        first_(std::max(0, work.queries.front().begin - origin_) / kSide * kSide),
        seen_end_(std::min(kPieceTokens, work.queries.back().end - origin_)),
        end_(round_up(seen_end_, kSide)) {
    for (int token = first_; token < end_; token += kStripTokens) pack_keys(token);
    for (int token = first_; token < end_; token += 2) pack_values(token);
  }

  /// For up to kSide queries.
  void attend(std::span<const Query> queries, float scale, PartialAttention* results) {
    const int stride = PartialAttention::stride(head_.dim);
    for (size_t row = 0; row < kSide; ++row)
      pack_row(queries[std::min(row, queries.size() - 1)].values, head_.dim, scale, row);
    for (int token = first_; token < end_; token += kSide)
      multiply(0, depth_, keys_[token / kTileSide], keys_[token / kTileSide + 1], sums_[0] + token);
    for (size_t row = 0; row < queries.size(); ++row) {
      results[row * stride] = weigh_scores(queries[row], origin_, first_, end_, sums_[row]);
      for (int token = first_; token < end_; token += kSide)
        store(left_[row] + token,
              _mm512_cvtne2ps_pbh(load(sums_[row] + token + kLanes), load(sums_[row] + token)));
    }
    for (int i = 0; i < head_.dim; i += kSide)
      multiply(first_, end_, values_[i / kTileSide],
               i + kTileSide < head_.dim ? values_[i / kTileSide + 1] : nullptr, sums_[0] + i);
    for (size_t row = 0; row < queries.size(); ++row) {
      for (int i = 0; i < head_.dim; i += kLanes)
        store(results[row * stride].values() + i, load(sums_[row] + i));
    }
  }

 private:
  /// Rows are a cache line longer than they need be, or all of a tile's would compete for a few sets.
  static constexpr int kLeftStride = kPieceTokens + kCacheLine / sizeof(uint16_t);
  static constexpr int kSumStride = kPieceTokens + kCacheLine / sizeof(float);

  /// Each lane gets its number of both.
  TREADLE_INLINE static U32 pairs_of(F32 even, F32 odd) {
    constexpr U16 kOrder = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                            8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return as<U32>(
        _mm512_permutexvar_epi16(as<__m512i>(kOrder), as<__m512i>(_mm512_cvtne2ps_pbh(odd, even))));
  }

  /// Of one strip. Whatever lies beyond the last token spoils only scores that are masked.
  void pack_keys(int token) {
    const auto* keys = reinterpret_cast<const uint16_t*>(head_.keys((origin_ + token) / kPageTokens)) +
                       head_.key_offset(token % kPageTokens);
    U32* target = keys_[token / kTileSide];
    for (int i = 0; i < head_.dim; i += 2, keys += 2 * kStripTokens)
      *target++ = pairs_of(load_f16(keys), load_f16(keys + kStripTokens));
    for (int i = head_.dim; i < depth_; i += 2) *target++ = opaque(U32{});
  }

  /// Of two tokens. Those beyond the last are zeros, since a weight of zero would not cancel a NaN.
  void pack_values(int token) {
    const auto* values = reinterpret_cast<const uint16_t*>(head_.values((origin_ + token) / kPageTokens)) +
                         token % kPageTokens * head_.dim;
    for (int i = 0; i < head_.dim; i += kLanes) {
      values_[i / kTileSide][token / 2] =
          pairs_of(token < seen_end_ ? load_f16(values + i) : F32{},
                   token + 1 < seen_end_ ? load_f16(values + head_.dim + i) : F32{});
    }
  }

  void pack_row(const float* query, int count, float scale, size_t row) {
    const auto load_scaled = [&](int i) __attribute__((always_inline)) {
      const auto present = static_cast<__mmask16>((1U << std::clamp(count - i, 0, kLanes)) - 1);
      return _mm512_maskz_loadu_ps(present, query + i) * scale;
    };
    for (int i = 0; i < depth_; i += kSide)
      store(left_[row] + i, _mm512_cvtne2ps_pbh(load_scaled(i + kLanes), load_scaled(i)));
  }

  /// The columns `begin` to `end` of `left_`, times one or two tiles' width of a right-hand operand.
  void multiply(int begin, int end, const U32* right, const U32* further, float* sums) const {
    clear_tile<0>();
    clear_tile<1>();
    clear_tile<2>();
    clear_tile<3>();
    for (int i = begin; i < end; i += kSide) {
      load_tile<kFirstInputs>(left_[0] + i, sizeof left_[0]);
      load_tile<kFirstWeights>(right + i / 2, kVectorBytes);
      add_bf16_product<0, kFirstInputs, kFirstWeights>();
      load_tile<kFirstInputs + 1>(left_[kTileSide] + i, sizeof left_[0]);
      add_bf16_product<1, kFirstInputs + 1, kFirstWeights>();
      if (further == nullptr) continue;
      load_tile<kFirstWeights + 1>(further + i / 2, kVectorBytes);
      add_bf16_product<2, kFirstInputs, kFirstWeights + 1>();
      add_bf16_product<3, kFirstInputs + 1, kFirstWeights + 1>();
    }
    store_tile<0>(sums, sizeof sums_[0]);
    store_tile<1>(sums + kTileSide * kSumStride, sizeof sums_[0]);
    if (further == nullptr) return;
    store_tile<2>(sums + kTileSide, sizeof sums_[0]);
    store_tile<3>(sums + kTileSide * kSumStride + kTileSide, sizeof sums_[0]);
  }

  KvHead head_;
  int depth_;
  int origin_;
  // Counted from the origin:
  int first_;
  int seen_end_;
  int end_;
  U32 keys_[kPieceTokens / kTileSide][kMaxBulkHeadDim / 2];
  U32 values_[kMaxBulkHeadDim / kTileSide][kPieceTokens / 2];
  alignas(kCacheLine) uint16_t left_[kSide][kLeftStride];  // The queries, and then their weights.
  alignas(kCacheLine) float sums_[kSide][kSumStride];      // The scores, and then the outputs.
};

inline void attend_in_tiles(const PieceWork& work, PartialAttention* results) {
  const int origin = work.piece * kPieceTokens;
  const int stride = PartialAttention::stride(work.head.dim);
  if (std::max(origin, work.queries.front().begin) >=
      std::min(origin + kPieceTokens, work.queries.back().end))
    return clear_partials(results, work.queries.size(), work.head.dim, stride);
  TiledPiece piece(work);
  const TileShapes shapes(kTileSide, kTileRowBytes);
  for (size_t first = 0; first < work.queries.size(); first += TiledPiece::kSide) {
    piece.attend(
        work.queries.subspan(first, std::min<size_t>(TiledPiece::kSide, work.queries.size() - first)),
        work.scale, results + first * stride);
  }
}

}  // namespace treadle::cpu::amx
