#pragma once

#include "backend/cpu/kernels/multiply.h"

// E4M3 codes span too wide a range for bytes, so they are decoded through float16 and multiplied in float32.

namespace treadle::cpu::TREADLE_ISA {

struct Fp8Tiles {
  /// Calls `use(column, halves)` with the weights of each column of a group, and returns the next group.
  template <typename Use>
  TREADLE_INLINE static const std::byte* decode_group(const WeightFormat& format, const std::byte* group, const Use& use) {
    const std::byte* stored_scales = group + format.group_size * kPanelOutputs;
    // A code's bits, moved to their places in a float16, are 1/256 of its value.
    const F32 scales[] = {load_scales(format.scale, stored_scales, 0) * 256.F, load_scales(format.scale, stored_scales, 1) * 256.F};
    for (int column = 0; column < format.group_size; column += 2, group += kVectorBytes) {
      prefetch<kVectorBytes>(group + kPrefetchDistance);
      const U16 pairs = load<U16>(group);
      TREADLE_UNROLL
      for (int side = 0; side < 2; ++side) {
        const U16 bits = as<U16>(as<I16>(side == 0 ? pairs << 8 : pairs) >> 1) & 0xbf80;
        const auto* halves = reinterpret_cast<const std::byte*>(&bits);
        const F32 weights[] = {load_f16(halves) * scales[0], load_f16(halves + kVectorBytes / 2) * scales[1]};
        use(column + side, weights);
      }
    }
    prefetch<kPanelWordBytes>(stored_scales + kPrefetchDistance);
    return stored_scales + kPanelOutputs * scale_bytes(format);
  }

  template <int kRows>
  static void multiply(const TileProduct& product) {
    const WeightFormat format = *product.format;
    F32 sums[2 * kRows];
    TREADLE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) sums[i] = load(product.sums + i * kLanes);
    const std::byte* weights = product.weights;
    const auto* inputs = reinterpret_cast<const float*>(product.inputs);
    for (int group = 0; group < product.groups; ++group, inputs += kRows * format.group_size) {
      weights = decode_group(format, weights, [&](unsigned column, const F32* halves) __attribute__((always_inline)) {
        const float* input = inputs + column + column / kDenseColumns * (kRows - 1) * kDenseColumns;
        TREADLE_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) sums[i] = fma(halves[i % 2], splat(input[i / 2 * kDenseColumns]), sums[i]);
      });
    }
    TREADLE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) store(product.sums + i * kLanes, sums[i]);
  }

  /// Makes dense float32 weights.
  static void widen(const WeightFormat& stored_format, const std::byte* weights, int groups, std::byte* wide) {
    const WeightFormat format = stored_format;
    for (int group = 0; group < groups; ++group, wide += format.group_size * kPanelWordBytes) {
      weights = decode_group(format, weights, [&](int column, const F32* halves) __attribute__((always_inline)) {
        store(wide + column * kPanelWordBytes, halves[0]);
        store(wide + column * kPanelWordBytes + kVectorBytes, halves[1]);
      });
    }
  }

  static void multiply_wide(const TileProduct& product) {
    TileProduct dense = product;
    dense.groups *= product.format->group_size / kDenseColumns;
    DenseTiles<DType::f32>::multiply<kTileRows>(dense);
  }
};

inline void multiply_fp8(const PanelProduct& product) {
  TileKernels kernels = kTileKernels<Fp8Tiles>;
  kernels.widen = Fp8Tiles::widen;
  kernels.wide_tile = Fp8Tiles::multiply_wide;
  kernels.wide_group_bytes = 4 * product.format.group_size;
  multiply_panel(product, kernels, kernels.wide_group_bytes);
}

}  // namespace treadle::cpu::TREADLE_ISA
