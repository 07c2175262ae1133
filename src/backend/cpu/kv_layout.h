#pragma once

#include "backend/attention_op.h"
#include "backend/cpu/layout.h"

// Where cached keys and values lie in a page, and partial results of attention in scratch memory.

namespace treadle::cpu {

/// Keys are transposed in strips of this many tokens, so that writing one touches few cache lines.
constexpr int kStripTokens = 16;

/// The keys or the values of one head in a packed page: the factors of each group, and then the codes. Keys
/// are [word][token] and values are [word][dimension], so that the words of a lane run in the direction that
/// attention sums over. Each byte of a lane is a bit stream of every fourth code, which makes a step of four
/// codes one operand of an integer dot product.
struct PackedSide {
  /// A group's factors are [scale, bias][token] in float16, or for TurboQuant [token] in float32.
  static constexpr int kGroupBytes = 4 * kPageTokens;
  /// So many codes of a lane fill whole words at any width.
  static constexpr int kRunCodes = 32;

  int bits = 0;
  int group_size = 0;
  int factor_bytes = 0;
  int lanes = 0;
  int bytes = 0;
  const float* centroids = nullptr;  ///< TurboQuant's, padded to whole vectors.

  PackedSide() = default;
  PackedSide(const KvShape& shape, int code_bits, int lane_count, int lane_codes)
      : bits(code_bits),
        group_size(shape.format.scheme == KvFormat::Scheme::uniform ? shape.format.group_size
                                                                    : shape.head_dim),
        factor_bytes(shape.head_dim / group_size * kGroupBytes),
        lanes(lane_count),
        bytes(factor_bytes + round_up(4 * lanes * divide_up(lane_codes * bits, kRunCodes), 256)) {}
};

struct PackedLayout {
  PackedSide values;
  PackedSide keys;

  PackedLayout() = default;
  explicit PackedLayout(const KvShape& shape)
      : values(shape, shape.format.value_bits, shape.head_dim, kPageTokens),
        keys(shape, shape.format.key_bits, kPageTokens, shape.head_dim) {}

  size_t bytes() const { return values.bytes + keys.bytes; }
};

/// One KV head of a sequence. Its part of a plain page is values as [token][dim], then keys as
/// [strip][dim][token], in float16. In any page values come first, so that a vector that overhangs their last
/// row stays within it.
struct KvHead {
  void* const* pages;
  int dim;
  int plain_pages;  ///< The later ones are packed.
  size_t plain_offset;
  size_t packed_offset;
  const PackedLayout* layout;

  static size_t plain_bytes(int dim) { return sizeof(uint16_t) * 2 * kPageTokens * dim; }
  bool is_plain(int page) const { return page < plain_pages; }
  std::byte* values(int page) const {
    return static_cast<std::byte*>(pages[page]) + (is_plain(page) ? plain_offset : packed_offset);
  }
  std::byte* keys(int page) const {
    return values(page) + (is_plain(page) ? plain_bytes(dim) / 2 : layout->values.bytes);
  }
  /// Where a slot's key starts among a plain page's keys.
  int key_offset(int slot) const { return slot / kStripTokens * kStripTokens * dim + slot % kStripTokens; }
};

constexpr int kMaxHeadDim = 512;
/// Attention takes its softmax over pieces that start at multiples of this, and merges them in order.
constexpr int kPieceTokens = 256;

/// Attention of one query over some tokens, not yet divided by the total weight. The values follow it.
struct alignas(kCacheLine) PartialAttention {
  float largest;
  float total;

  /// In units of this header. Kernels write up to 64 values at a time.
  static int stride(int dim) { return 1 + round_up(dim, 64) * 4 / kCacheLine; }
  float* values() { return reinterpret_cast<float*>(this + 1); }
  const float* values() const { return reinterpret_cast<const float*>(this + 1); }
};

}  // namespace treadle::cpu
