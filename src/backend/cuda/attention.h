#pragma once

#include "backend/cuda/device.h"
#include "core/arithmetic.h"

namespace treadle::cuda {

/// A layer's part of a plain page is [head][keys, values][token][stored_dim] in bfloat16.
constexpr int stored_dim(const KvShape& shape) {
  return round_up(shape.head_dim, 8);
}

constexpr bool packs(const KvShape& shape) {
  return shape.format.scheme != KvFormat::Scheme::plain;
}
constexpr bool rotates(const KvShape& shape) {
  return shape.format.scheme == KvFormat::Scheme::turboquant;
}
/// Kernels are compiled for each. Uniform 8-bit codes in heads without padding are common, and need little
/// code.
enum class Packing : uint8_t { none, bytes, any };

/// For a kernel whose heads are `width` wide.
constexpr Packing packing_of(const KvShape& shape, int width) {
  if (!packs(shape)) return Packing::none;
  const bool bytes = !rotates(shape) && shape.format.key_bits == 8 && shape.format.value_bits == 8;
  return bytes && shape.head_dim == width ? Packing::bytes : Packing::any;
}

/// A packed column's grid has its index, shifted by so much. TurboQuant has one for the whole head.
constexpr int grid_shift(const KvShape& shape) {
  const int size = shape.format.group_size;
  return rotates(shape) ? 9 : 4 + (size > 16 ? 1 : 0) + (size > 32 ? 1 : 0) + (size > 64 ? 1 : 0);
}
constexpr int grids_per_token(const KvShape& shape) {
  return ((shape.head_dim - 1) >> grid_shift(shape)) + 1;
}
/// Of one head's keys or values in a packed page.
constexpr int packed_bytes(const KvShape& shape, int bits) {
  return kPageTokens * (shape.head_dim / 8 * bits + 4 * grids_per_token(shape));
}

constexpr size_t layer_page_bytes(const KvShape& shape) {
  if (packs(shape)) {
    return round_up(shape.heads * (packed_bytes(shape, shape.format.key_bits) +
                                   packed_bytes(shape, shape.format.value_bits)),
                    256);
  }
  return size_t{2} * shape.heads * kPageTokens * stored_dim(shape) * sizeof(uint16_t);
}

/// The widest head that `attend_long_spans_sm80` takes, and that `attend_short_spans` can prepare.
constexpr int kMaxTiledHeadDim = 256;
/// The widest that `attend_long_spans_sm90` takes, from plain pages.
constexpr int kMaxHopperHeadDim = 128;

/// `overlaps` promises that no kernel which may still be running writes this layer's pages.
void attention(Device& device, const AttentionOp& op, bool overlaps);

/// Writes every row's keys and values to their pages, and returns any queries as [row][head][stored_dim].
const uint16_t* prepare_heads(Device& device, const AttentionOp& op, bool overlaps);

/// Undoes TurboQuant's rotation of the output.
void turn_output_back(Device& device, const AttentionOp& op);

/// Attends for the spans of at most `max_rows` rows. Without `queries`, it prepares their heads itself.
void attend_short_spans(Device& device, const AttentionOp& op, const uint16_t* queries, int max_rows,
                        bool overlaps);

/// These attend for the spans of more than kMaxReplaySpanRows rows.
void attend_long_spans_sm80(Device& device, const AttentionOp& op, const uint16_t* queries);
void attend_long_spans_sm90(Device& device, const AttentionOp& op, const uint16_t* queries);

}  // namespace treadle::cuda
