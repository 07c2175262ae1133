#pragma once

#include "backend/cpu/kernels/multiply.h"

// E4M3 codes span too wide a range for bytes, so they are decoded through float16 and multiplied in float32.

namespace treadle::cpu::TREADLE_ISA {

/// Converts one half of a vector of float16. Picked out by a shuffle, it stays in a register.
template <int kHalf, int... kWord>
TREADLE_INLINE F32 half_to_f32(U16 bits, std::integer_sequence<int, kWord...> /*words*/) {
  const auto half = __builtin_shufflevector(as<U32>(bits), U32{}, (kHalf * kLanes / 2 + kWord)...);
  return load_f16(&half);
}

/// A group's even and odd columns have sums of their own, so that a single row need not wait for each
/// addition.
struct Fp8Tiles {
  /// Sums a group's columns of kSides parities, from `first_side` on.
  template <int kRows, int kSides>
  TREADLE_INLINE static void multiply_sides(const std::byte* codes, const float* inputs, int columns,
                                            int first_side, F32 (&sums)[kSides][2 * kRows]) {
    for (int first = 0; first < columns; first += kDenseColumns, inputs += (kRows - 1) * kDenseColumns) {
#pragma GCC unroll 4
      for (int pair = 0; pair < kDenseColumns / 2; ++pair, inputs += 2, codes += kVectorBytes) {
        if (first_side == 0) prefetch_weights<kVectorBytes, kRows>(codes);
        const U16 pairs = load<U16>(codes);
        TREADLE_UNROLL
        for (int side = first_side; side < first_side + kSides; ++side) {
          const auto bits = as<U16>(e4m3_to_f16(as<I16>(side == 0 ? pairs << 8 : pairs)));
          constexpr std::make_integer_sequence<int, kLanes / 2> kWords;
          const F32 halves[] = {half_to_f32<0>(bits, kWords), half_to_f32<1>(bits, kWords)};
          F32* own = sums[side - first_side];
          TREADLE_UNROLL
          for (int i = 0; i < 2 * kRows; ++i)
            own[i] = fma(halves[i % 2], splat(inputs[i / 2 * kDenseColumns + side]), own[i]);
        }
      }
    }
  }

  template <int kRows>
  static void multiply(const TileProduct& product) {
    // A full tile has the registers for one parity at a time.
    constexpr int kSides = kRows < kTileRows ? 2 : 1;
    const WeightFormat format = *product.format;
    const std::byte* codes = product.weights;
    const auto* inputs = reinterpret_cast<const float*>(product.inputs);
    for (int group = 0; group < product.groups; ++group, inputs += kRows * format.group_size) {
      const std::byte* scales = codes + format.group_size * kPanelOutputs;
      prefetch_weights<kPanelWordBytes, kRows>(scales);
      TREADLE_UNROLL
      for (int side = 0; side < 2; side += kSides) {
        F32 sums[kSides][2 * kRows];
        TREADLE_UNROLL
        for (int i = 0; i < kSides * 2 * kRows; ++i) sums[i % kSides][i / kSides] = F32{};
        multiply_sides<kRows>(codes, inputs, format.group_size, side, sums);
        const F32 factors[] = {load_scales(format.scale, scales, 0) * 256.F,
                               load_scales(format.scale, scales, 1) * 256.F};
        TREADLE_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) {
          F32 total = load(product.sums + i * kLanes);
          TREADLE_UNROLL
          for (const auto& own : sums) total = fma(own[i], factors[i % 2], total);
          store(product.sums + i * kLanes, total);
        }
      }
      codes = scales + kPanelOutputs * scale_bytes(format);
    }
  }
};

inline void multiply_fp8(const PanelProduct& product) {
  multiply_panel(product, kTileKernels<Fp8Tiles>, 4 * product.format.group_size);
}

}  // namespace treadle::cpu::TREADLE_ISA
