#pragma once

#include "backend/cpu/kernels/math.h"

// One tile of staged inputs times some groups of a panel, added to the tile's sums. Each sum takes its terms
// in the order of the columns, so its bits do not depend on the tile's height or on where the groups are cut.

namespace treadle::cpu::TREADLE_ISA {

/// How far ahead of its loads a kernel asks for weights, in bytes.
constexpr int kPrefetchDistance = 4096;
constexpr int kFarPrefetchDistance = 8192;
/// The same word of every output in a panel.
constexpr int kPanelWordBytes = 2 * kVectorBytes;

/// A full tile's inputs compete for the first-level cache, so its weights wait in the second.
template <int kBytes, int kRows>
TREADLE_INLINE void prefetch_weights(const std::byte* in_use) {
  if constexpr (kRows < kTileRows) return prefetch<kBytes>(in_use + kPrefetchDistance);
  prefetch<kBytes, Cache::second>(in_use + kFarPrefetchDistance);
}

struct TileProduct {
  const WeightFormat* format;
  const std::byte* weights;
  int groups;
  const std::byte* inputs;
  float* sums;
};

using TileKernel = void (*)(const TileProduct& product);

/// Half a panel's weights in one column of a dense group.
template <DType kType>
TREADLE_INLINE F32 dense_column(const std::byte* group, int column, int half) {
  if constexpr (kType == DType::f32) {
    return load(group + (2 * column + half) * kVectorBytes);
  } else if constexpr (kType == DType::f16) {
    return load_f16(group + (2 * column + half) * (kVectorBytes / 2));
  } else {
    const U32 pairs = load<U32>(group + column / 2 * kPanelWordBytes + half * kVectorBytes);
    return column % 2 == 0 ? low_bf16(pairs) : high_bf16(pairs);
  }
}

template <DType kType>
struct DenseTiles {
  template <int kRows>
  static void multiply(const TileProduct& product) {
    constexpr int kColumnBytes = kPanelOutputs * size_of(kType);
    constexpr int kUnrolled = 4;
    F32 sums[2 * kRows];
    TREADLE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) sums[i] = load(product.sums + i * kLanes);
    const std::byte* weights = product.weights;
    const auto* inputs = reinterpret_cast<const float*>(product.inputs);
    for (int group = 0; group < product.groups; ++group, inputs += (kRows - 1) * kDenseColumns) {
      for (const float* end = inputs + kDenseColumns; inputs < end; inputs += kUnrolled) {
        prefetch_weights<kUnrolled * kColumnBytes, kRows>(weights);
        TREADLE_UNROLL
        for (int column = 0; column < kUnrolled; ++column) {
          const F32 halves[] = {dense_column<kType>(weights, column, 0),
                                dense_column<kType>(weights, column, 1)};
          TREADLE_UNROLL
          for (int i = 0; i < 2 * kRows; ++i) {
            sums[i] = fma(halves[i % 2], splat(inputs[i / 2 * kDenseColumns + column]), sums[i]);
          }
        }
        weights += kUnrolled * kColumnBytes;
      }
    }
    TREADLE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) store(product.sums + i * kLanes, sums[i]);
  }
};

/// One plane's share of four codes in each lane, at its place in the code.
TREADLE_INLINE U32 plane_bits(const std::byte* unit, BitPlane plane, int step) {
  const U32 word = load<U32>(unit + plane.word(step) * kPanelWordBytes);
  const int shift = plane.shift(step) - plane.first_bit;
  return (shift >= 0 ? word >> shift : word << -shift) & (plane.mask() << plane.first_bit);
}

/// Half a panel's codes at one step of a unit, a byte each.
template <int kBits>
TREADLE_INLINE U32 affine_codes(const std::byte* unit, int step, int half) {
  constexpr BitPlane kLow = low_plane(kBits);
  constexpr BitPlane kHigh = high_plane(kBits);
  const U32 low = plane_bits(unit + half * kVectorBytes, kLow, step);
  if constexpr (kHigh.width == 0) return low;
  return low | plane_bits(unit + half * kVectorBytes, kHigh, step);
}

/// Scales and biases follow a group's codes, laid out like two dense columns.
TREADLE_INLINE Grid load_grid(DType type, const std::byte* grid, int half) {
  if (type == DType::bf16) [[likely]] {
    return {dense_column<DType::bf16>(grid, 0, half), dense_column<DType::bf16>(grid, 1, half)};
  }
  if (type == DType::f16) {
    return {dense_column<DType::f16>(grid, 0, half), dense_column<DType::f16>(grid, 1, half)};
  }
  return {dense_column<DType::f32>(grid, 0, half), dense_column<DType::f32>(grid, 1, half)};
}

/// Adds a group to a sum, given the products of codes and int8 inputs, and the inputs' scale and sum.
TREADLE_INLINE F32 add_group(F32 sum, I32 products, const Grid& grid, float input_scale, float input_sum) {
  return fma(to_f32(products) * grid.scale, splat(input_scale), fma(grid.bias, splat(input_sum), sum));
}

/// E4M3 codes in the high bytes of 16-bit lanes, moved to their places in a float16, are 1/256 of their
/// values.
template <typename Halves>
TREADLE_INLINE Halves e4m3_to_f16(Halves codes) {
  return codes >> 1 & ~0x407f;
}

template <int... kByte>
TREADLE_INLINE F32 load_e4m3(const std::byte* source, std::integer_sequence<int, kByte...> /*bytes*/) {
  using Words = uint64_t __attribute__((vector_size(16)));
  using Bytes = uint8_t __attribute__((vector_size(16)));
  using Halves = int16_t __attribute__((vector_size(kVectorBytes / 2)));
  const auto codes = kLanes == 16
                         ? load<Bytes>(source)
                         : as<Bytes>(Words{kLanes == 8 ? load<uint64_t>(source) : load<uint32_t>(source), 0});
  const Halves bits = e4m3_to_f16(as<Halves>(__builtin_shufflevector(codes, codes, (kByte / 2)...)));
  return load_f16(&bits) * 256.F;
}

/// The scales of fp4 and fp8 codes follow them, one for each output.
TREADLE_INLINE F32 load_scales(WeightFormat::Scale type, const std::byte* scales, int half) {
  if (type == WeightFormat::Scale::in_dtype) return load(scales + half * kVectorBytes);
  if (type == WeightFormat::Scale::e8m0) return as<F32>(load_bytes(scales + half * kLanes) << 23);
  return load_e4m3(scales + half * kLanes, std::make_integer_sequence<int, 2 * kLanes>{});
}

// The kinds of integer codes. Each gives whole numbers of kBits, from units of kSteps that are stored in
// kStoredBits, and the grid that makes weights of them.

template <int kCodeBits>
struct AffineCodes {
  static constexpr int kBits = kCodeBits;
  static constexpr int kStoredBits = kCodeBits;
  static constexpr int kSteps = kUnitSteps;

  TREADLE_INLINE static U32 codes(const std::byte* unit, int step, int half) {
    return affine_codes<kBits>(unit, step, half);
  }
  TREADLE_INLINE static Grid grid(const WeightFormat& format, const std::byte* stored, int half) {
    return load_grid(format.dtype, stored, half);
  }
  TREADLE_INLINE static size_t grid_bytes(const WeightFormat& format) { return 2 * size_of(format.dtype); }
};

template <int kUnitLength>
struct Fp4Codes {
  static constexpr int kBits = 5;
  static constexpr int kStoredBits = 4;
  static constexpr int kSteps = kUnitLength;

  TREADLE_INLINE static U32 codes(const std::byte* unit, int step, int half) {
    return fp4_levels(affine_codes<4>(unit, step, half));
  }
  TREADLE_INLINE static Grid grid(const WeightFormat& format, const std::byte* stored, int half) {
    const F32 scale = load_scales(format.scale, stored, half);
    return {scale * 0.5F, scale * (-0.5F * kFp4Levels[0])};
  }
  TREADLE_INLINE static size_t grid_bytes(const WeightFormat& format) { return scale_bytes(format); }
};

/// What `IntegerTiles::widen` makes of the others.
template <int kCodeBits, int kUnitLength>
struct WideCodes {
  static constexpr int kBits = kCodeBits;
  static constexpr int kStoredBits = 8;
  static constexpr int kSteps = kUnitLength;

  TREADLE_INLINE static U32 codes(const std::byte* unit, int step, int half) {
    return affine_codes<8>(unit, step, half);
  }
  TREADLE_INLINE static Grid grid(const WeightFormat& /*format*/, const std::byte* stored, int half) {
    return load_grid(DType::f32, stored, half);
  }
  TREADLE_INLINE static size_t grid_bytes(const WeightFormat& /*format*/) { return 2 * sizeof(float); }
};

template <typename Codes>
struct IntegerTiles {
  static constexpr int kBits = Codes::kBits;
  static constexpr int kStoredBits = Codes::kStoredBits;
  static constexpr int kColumns = Codes::kSteps * kStepColumns;
  static constexpr int kUnitBytes = kStoredBits * Codes::kSteps / kUnitSteps * kPanelWordBytes;

  template <int kRows>
  static void multiply(const TileProduct& product) {
    // Such sums overflow the registers. Unrolled, the usual group stores them once, instead of in every unit.
    if constexpr (kRows == kTileRows && sizeof(DotSum<kBits>) > kVectorBytes && kBits <= 4) {
      if (product.format->group_size == 2 * kColumns) return multiply_groups<kRows, 2>(product);
    }
    multiply_groups<kRows, 0>(product);
  }

  /// A group has kUnits units, or as many as the format says if that is 0.
  template <int kRows, int kUnits>
  static void multiply_groups(const TileProduct& product) {
    constexpr bool kFromMemory = !std::is_same_v<Codes, WideCodes<kBits, Codes::kSteps>>;
    const WeightFormat format = *product.format;
    const size_t grid_bytes = kPanelOutputs * Codes::grid_bytes(format);
    const int units = format.group_size / kColumns;
    const std::byte* weights = product.weights;
    const std::byte* inputs = product.inputs;
    float* sums = product.sums;
    for (int group = product.groups; group > 0; --group) {
      DotSum<kBits> dots[2 * kRows];
      TREADLE_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) dots[i].clear();
      const auto add_unit = [&]() __attribute__((always_inline)) {
        TREADLE_UNROLL
        for (int step = 0; step < Codes::kSteps; ++step) {
          if (kFromMemory && step * kStoredBits % kUnitSteps < kStoredBits) {
            prefetch_weights<kPanelWordBytes, kRows>(weights +
                                                     step * kStoredBits / kUnitSteps * kPanelWordBytes);
          }
          const U32 codes[] = {Codes::codes(weights, step, 0), Codes::codes(weights, step, 1)};
          TREADLE_UNROLL
          for (int i = 0; i < 2 * kRows; ++i) {
            const auto four = load<uint32_t>(inputs + i / 2 * kColumns + step * kStepColumns);
            dots[i].add(step, codes[i % 2], U32{} + four);
          }
        }
        weights += kUnitBytes;
        inputs += kRows * kColumns;
      };
      if constexpr (kUnits > 0) {
        TREADLE_UNROLL
        for (int unit = 0; unit < kUnits; ++unit) add_unit();
      } else {
        int unit = units;
        do {
          add_unit();
        } while (--unit > 0);
      }

      if (kFromMemory) prefetch_weights<kPanelWordBytes, kRows>(weights);
      Grid grids[] = {Codes::grid(format, weights, 0), Codes::grid(format, weights, 1)};
      if constexpr (DotSum<kBits>::kCodeOffset != 0) {
        TREADLE_UNROLL
        for (Grid& grid : grids) grid.bias = fma(grid.scale, splat(DotSum<kBits>::kCodeOffset), grid.bias);
      }
      TREADLE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto scale = load<float>(inputs + 4 * row);
        const auto sum = load<float>(inputs + 4 * (kRows + row));
        TREADLE_UNROLL
        for (int i = 2 * row; i < 2 * row + 2; ++i) {
          store(sums + i * kLanes,
                add_group(load(sums + i * kLanes), dots[i].total, grids[i % 2], scale, sum));
        }
      }
      weights += grid_bytes;
      inputs += kStagedFactorBytes * kRows;
      // The sums are better off in memory than competing for registers.
      asm("" : "+r"(sums));
    }
  }

  /// Rewrites groups with a byte for each code and float32 grids, so that many tiles share the decoding.
  static void widen(const WeightFormat& format, const std::byte* weights, int groups, std::byte* wide) {
    const int units = format.group_size / kColumns;
    for (int group = 0; group < groups; ++group) {
      for (int unit = 0; unit < units; ++unit, weights += kUnitBytes) {
        TREADLE_UNROLL
        for (int i = 0; i < 2 * Codes::kSteps; ++i, wide += kVectorBytes) {
          store(wide, Codes::codes(weights, i / 2, i % 2));
        }
      }
      for (int half = 0; half < 2; ++half) {
        const Grid grid = Codes::grid(format, weights, half);
        store(wide + half * kVectorBytes, grid.scale);
        store(wide + half * kVectorBytes + kPanelWordBytes, grid.bias);
      }
      weights += kPanelOutputs * Codes::grid_bytes(format);
      wide += 2 * kPanelWordBytes;
    }
  }
};

}  // namespace treadle::cpu::TREADLE_ISA
