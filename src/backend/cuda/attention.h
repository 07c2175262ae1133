#pragma once

#include "backend/cuda/device.h"
#include "core/arithmetic.h"

namespace treadle::cuda {

/// A layer's part of a page is [head][keys, values][token][stored_dim] in bfloat16.
constexpr int stored_dim(const KvShape& shape) {
  return round_up(shape.head_dim, 8);
}
constexpr size_t layer_page_bytes(const KvShape& shape) {
  return size_t{2} * shape.heads * kPageTokens * stored_dim(shape) * sizeof(uint16_t);
}

/// The widest head that `attend_long_spans_sm80` takes, and that `attend_short_spans` can prepare.
constexpr int kMaxTiledHeadDim = 256;
/// The widest that `attend_long_spans_sm90` takes.
constexpr int kMaxHopperHeadDim = 128;

/// `overlaps` promises that no kernel which may still be running writes this layer's pages.
void attention(Device& device, const AttentionOp& op, bool overlaps);

/// Writes every row's keys and values to their pages, and returns the queries as [row][head][stored_dim].
const uint16_t* prepare_heads(Device& device, const AttentionOp& op, bool overlaps);

/// Attends for the spans of at most `max_rows` rows. Without `queries`, it prepares their heads itself.
void attend_short_spans(Device& device, const AttentionOp& op, const uint16_t* queries, int max_rows,
                        bool overlaps);

/// These attend for the spans of more than kMaxReplaySpanRows rows.
void attend_long_spans_sm80(Device& device, const AttentionOp& op, const uint16_t* queries);
void attend_long_spans_sm90(Device& device, const AttentionOp& op, const uint16_t* queries);

}  // namespace treadle::cuda
