#pragma once

#include <algorithm>
#include <bit>

#include "backend/attention_op.h"
#include "checkpoint/weight_format.h"
#include "core/arithmetic.h"

// Where weights, staged inputs and cached keys and values lie in memory. docs/cpu.md gives the reasons.

namespace treadle::cpu {

constexpr int kCacheLine = 64;

// A panel holds the weights of two vectors' worth of outputs, one output in each 32-bit lane.

/// A lane takes four codes at a step, and eight steps make a unit, which fills `bits` words of each lane.
constexpr int kStepColumns = 4;
constexpr int kUnitSteps = 8;
constexpr int kUnitColumns = kStepColumns * kUnitSteps;
/// Dense rows are padded to a multiple of this.
constexpr int kDenseColumns = 32;

/// Some of the bits of a unit's codes. No field crosses a byte, so a shift and a mask extract four codes.
struct BitPlane {
  int first_bit;  ///< Within a code. The planes before this one also take this many words.
  int width;

  constexpr int word(int step) const { return first_bit + step * width / 8; }
  constexpr int shift(int step) const { return step * width % 8; }
  constexpr uint32_t mask() const { return ((1U << width) - 1) * 0x01010101U; }
};

constexpr BitPlane low_plane(int bits) {
  return {0, static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)))};
}

/// Empty when `bits` is a power of two.
constexpr BitPlane high_plane(int bits) {
  return {low_plane(bits).width, bits - low_plane(bits).width};
}

/// The columns that a panel and a tile of inputs advance by together.
inline int group_columns(const WeightFormat& format) {
  return format.is_dense() ? kDenseColumns : format.group_size;
}

/// One output's share of a group in a panel: its values, or its codes with a scale and a bias.
inline int group_bytes(const WeightFormat& format) {
  const auto element = static_cast<int>(size_of(format.dtype));
  return format.is_dense() ? kDenseColumns * element : format.group_size * format.bits / 8 + 2 * element;
}

// Inputs are staged in tiles of a few rows, group by group. A dense group is [row][column]. An affine one is
// [unit][row][column] in int8, then each row's scale, then each row's scaled sum.

/// What a row of an affine group holds beside its columns.
constexpr int kStagedFactorBytes = 2 * sizeof(float);

/// The height of the tile that takes the next of `rows` remaining rows. Spare rows repeat the last one.
constexpr int tile_height(int rows, int full_height) {
  return std::min(full_height, static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows))));
}

/// The most rows that one pass over a panel serves.
constexpr int kBlockRows = 128;
constexpr int kMaxPanelOutputs = 32;

/// Keys are transposed in strips of this many tokens, so that writing one touches few cache lines.
constexpr int kStripTokens = 16;

/// One KV head of a sequence. Its part of a page is values as [token][dim], then keys as [strip][dim][token],
/// in float16. Values come first so that a vector that overhangs their last row stays within the page.
struct KvHead {
  void* const* pages;
  size_t offset;
  int dim;

  static size_t bytes(int dim) { return sizeof(uint16_t) * 2 * kPageTokens * dim; }
  uint16_t* values(int page) const {
    return reinterpret_cast<uint16_t*>(static_cast<std::byte*>(pages[page]) + offset);
  }
  uint16_t* keys(int page) const { return values(page) + static_cast<ptrdiff_t>(kPageTokens) * dim; }
  /// Where a slot's key starts among a page's keys.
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
