#pragma once

#include <algorithm>
#include <bit>

#include "checkpoint/weight_format.h"
#include "core/arithmetic.h"

// Where weights and staged inputs lie in memory. docs/cpu.md gives the reasons.

namespace treadle::cpu {

constexpr int kCacheLine = 64;
/// Times a byte, this repeats it through a word.
constexpr uint32_t kEachByte = 0x01010101U;

// A panel holds the weights of two vectors' worth of outputs, one output in each 32-bit lane.

/// A lane takes four codes at a step, and eight steps make a unit, which fills `bits` words of each lane.
constexpr int kStepColumns = 4;
constexpr int kUnitSteps = 8;
constexpr int kUnitColumns = kStepColumns * kUnitSteps;
/// A group of 16 columns is one unit of half the length.
constexpr int kShortUnitSteps = kUnitSteps / 2;
/// Dense rows are padded to a multiple of this.
constexpr int kDenseColumns = 32;

/// Some of the bits of a unit's codes. No field crosses a byte, so a shift and a mask extract four codes.
struct BitPlane {
  int first_bit;  ///< Within a code. The planes before this one also take this many words.
  int width;

  constexpr int word(int step) const { return first_bit + step * width / 8; }
  constexpr int shift(int step) const { return step * width % 8; }
  constexpr uint32_t mask() const { return ((1U << width) - 1) * kEachByte; }
};

constexpr BitPlane low_plane(int bits) {
  return {0, static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)))};
}

/// Empty when `bits` is a power of two.
constexpr BitPlane high_plane(int bits) {
  return {low_plane(bits).width, bits - low_plane(bits).width};
}

/// Whether the weights meet int8 inputs. Twice an fp4 value is a whole number.
inline bool has_integer_codes(const WeightFormat& format) {
  return format.kind == WeightFormat::Kind::affine || format.kind == WeightFormat::Kind::fp4;
}

/// The columns that a panel and a tile of inputs advance by together.
inline int group_columns(const WeightFormat& format) {
  return format.is_dense() ? kDenseColumns : format.group_size;
}

inline int scale_bytes(const WeightFormat& format) {
  return format.scale == WeightFormat::Scale::in_dtype ? static_cast<int>(size_of(format.dtype)) : 1;
}

/// Whether a code and an input can be added within a byte, at little cost to the input's range.
inline bool has_small_codes(const WeightFormat& format) {
  return format.kind == WeightFormat::Kind::affine && format.bits <= 4;
}

/// One output's share of a group in a panel: its values, or its codes with a scale and, if affine, a bias.
inline int group_bytes(const WeightFormat& format) {
  if (format.is_dense()) return kDenseColumns * static_cast<int>(size_of(format.dtype));
  const int factors = format.kind == WeightFormat::Kind::affine ? 2 : 1;
  return format.group_size * format.bits / 8 + factors * scale_bytes(format);
}

// Inputs are staged in tiles of a few rows, group by group. For dense and fp8 weights every 32 columns are
// [row][column]. For the others a group is [unit][row][column] in int8, then each row's scale, then each
// row's scaled sum, then a word for each row that a kernel may use as it likes.

/// What a row of an affine group holds beside its columns.
constexpr int kStagedFactorBytes = 3 * sizeof(float);

/// Tiles come in every height up to this, and above it in powers of two.
constexpr int kMaxExactHeight = 8;

/// The height of the tile that takes the next of `rows` remaining rows. Spare rows repeat the last one.
constexpr int tile_height(int rows, int full_height) {
  return std::min(full_height, rows <= kMaxExactHeight
                                   ? rows
                                   : static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows))));
}

/// The most rows that one pass over a panel serves.
constexpr int kBlockRows = 128;
constexpr int kMaxPanelOutputs = 32;

}  // namespace treadle::cpu
