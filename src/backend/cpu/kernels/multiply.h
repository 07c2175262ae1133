#pragma once

#include "backend/cpu/kernels/tiles.h"

namespace treadle::cpu::TREADLE_ISA {

/// The kernels for one weight format.
struct FormatKernels {
  TileKernel by_height[4];  ///< For 1, 2, 4 and 8 rows.
  int full_height = kTileRows;
  /// If set, many rows are served faster by widening the weights once and running `wide_tile` on those.
  void (*widen)(const WeightFormat& format, const std::byte* weights, int groups, std::byte* wide) = nullptr;
  TileKernel wide_tile = nullptr;
  int min_wide_rows = 4 * kTileRows;
};

template <typename Tiles>
constexpr FormatKernels kTileKernels = {{Tiles::template multiply<1>, Tiles::template multiply<2>,
                                         Tiles::template multiply<4>, Tiles::template multiply<kTileRows>}};

template <int kBits>
constexpr FormatKernels affine_kernels() {
  FormatKernels kernels = kTileKernels<AffineTiles<kBits>>;
  kernels.widen = AffineTiles<kBits>::widen;
  kernels.wide_tile = AffineTiles<std::max(kBits, 4), 8>::template multiply<kTileRows>;
  return kernels;
}

inline const FormatKernels& kernels_for(const WeightFormat& format) {
  static constexpr FormatKernels kDense[] = {kTileKernels<DenseTiles<DType::f32>>,
                                             kTileKernels<DenseTiles<DType::f16>>,
                                             kTileKernels<DenseTiles<DType::bf16>>};
  static constexpr FormatKernels kAffine[] = {affine_kernels<2>(), affine_kernels<3>(), affine_kernels<4>(),
                                              affine_kernels<5>(), affine_kernels<6>(), {},
                                              affine_kernels<8>()};
  return format.is_dense() ? kDense[static_cast<int>(format.dtype)] : kAffine[format.bits - 2];
}

inline int tile_rows(const WeightFormat& /*format*/) {
  return kTileRows;
}

/// The tiles take turns on a chunk of the panel that is small enough to stay in the first-level cache.
inline void multiply_in_chunks(const PanelProduct& product, const FormatKernels& kernels) {
  constexpr int kChunkBytes = 20 * 1024;
  alignas(kCacheLine) std::byte wide[kChunkBytes];
  const WeightFormat& format = product.format;
  const WeightFormat wide_format = {format.kind, DType::f32, 8, format.group_size};
  const bool widened = kernels.widen != nullptr && product.rows >= kernels.min_wide_rows;
  const ptrdiff_t stride = kPanelOutputs * group_bytes(format);
  const ptrdiff_t staged_bytes = staged_group_bytes(format);
  const int most_groups = kChunkBytes / (kPanelOutputs * group_bytes(widened ? wide_format : format));
  const int chunk = divide_up(product.groups, divide_up(product.groups, most_groups));
  const ptrdiff_t share = divide_up<ptrdiff_t>(chunk * stride, divide_up(product.rows, kernels.full_height));

  for (int first = 0; first < product.groups; first += chunk) {
    const int groups = std::min(chunk, product.groups - first);
    const std::byte* weights = product.panel + first * stride;
    const std::byte* upcoming = weights + groups * stride;
    if (widened) kernels.widen(format, weights, groups, wide);
    for (int row = 0; row < product.rows; row += kernels.full_height, upcoming += share) {
      // Each tile fetches its share of the next chunk, so that memory works while the core does.
      if (widened) {
        for (int i = 0; i < share; i += kCacheLine) __builtin_prefetch(upcoming + i, 0, 2);
      }
      const int height = tile_height(product.rows - row, kernels.full_height);
      const std::byte* inputs = product.inputs + (row * product.groups + first * height) * staged_bytes;
      float* sums = product.sums + row * kPanelOutputs;
      if (widened && height == kernels.full_height) {
        kernels.wide_tile({&wide_format, wide, groups, inputs, sums});
      } else {
        kernels.by_height[std::countr_zero<unsigned>(height)]({&format, weights, groups, inputs, sums});
      }
    }
  }
}

inline void multiply_with(const PanelProduct& product, const FormatKernels& kernels) {
  const int height = tile_height(product.rows, kernels.full_height);
  for (int i = 0; i < round_up(product.rows, height) * kPanelOutputs; i += kPanelOutputs) {
    store(product.sums + i, F32{});
    store(product.sums + i + kLanes, F32{});
  }
  if (product.rows > height || height > kTileRows) return multiply_in_chunks(product, kernels);
  kernels.by_height[std::countr_zero<unsigned>(height)](
      {&product.format, product.panel, product.groups, product.inputs, product.sums});
}

inline void multiply(const PanelProduct& product) {
  multiply_with(product, kernels_for(product.format));
}

}  // namespace treadle::cpu::TREADLE_ISA
