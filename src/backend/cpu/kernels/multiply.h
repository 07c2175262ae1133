#pragma once

#include "backend/cpu/kernels/rows.h"
#include "backend/cpu/kernels/tiles.h"

namespace treadle::cpu::TREADLE_ISA {

/// The tile kernels for one weight format.
struct TileKernels {
  TileKernel by_height[kMaxExactHeight + 2];  ///< For 1 to 8 rows, then 16 and 32.
  int full_height = kTileRows;
  /// If set, many rows are served faster by widening the weights once and running `wide_tile` on those.
  void (*widen)(const WeightFormat& format, const std::byte* weights, int groups, std::byte* wide) = nullptr;
  TileKernel wide_tile = nullptr;
  int min_wide_rows = 4 * kTileRows;

  TileKernel of_height(int height) const {
    return by_height[std::min(height, kMaxExactHeight) - 1 + height / 16];
  }
};

template <typename Tiles>
constexpr TileKernels kTileKernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return TileKernels{{Tiles::template multiply<kIndex + 1>...}};
}
(std::make_integer_sequence<int, kTileRows>{});

TREADLE_INLINE void clear_sums(float* sums, int rows) {
  for (int i = 0; i < rows * kPanelOutputs; i += kLanes) store(sums + i, opaque(F32{}));
}

/// The tiles take turns on a chunk of the panel that is small enough to stay in the first-level cache. A few
/// tiles take only as much as the first asks for ahead, which then arrives while the others work.
inline void multiply_in_chunks(const PanelProduct& product, const TileKernels& kernels,
                               ptrdiff_t staged_bytes) {
  constexpr int kChunkBytes = 20 * 1024;
  alignas(kCacheLine) std::byte wide[kChunkBytes];
  const WeightFormat& format = product.format;
  const int wide_bytes = format.group_size + 3 * sizeof(float);
  const bool widened = kernels.widen != nullptr && product.rows >= kernels.min_wide_rows;
  const ptrdiff_t stride = kPanelOutputs * group_bytes(format);
  const bool few_tiles = !widened && product.rows < 4 * kTileRows && kernels.full_height == kTileRows;
  const int most_groups = (few_tiles ? kFarPrefetchDistance * 9 / 8 : kChunkBytes) /
                          (kPanelOutputs * (widened ? wide_bytes : group_bytes(format)));
  const int chunk = divide_up(product.groups, divide_up(product.groups, most_groups));
  const bool shares = product.rows >= 4 * kTileRows;
  const ptrdiff_t share =
      shares ? divide_up<ptrdiff_t>(chunk * stride, divide_up(product.rows, kernels.full_height)) : 0;

  for (int first = 0; first < product.groups; first += chunk) {
    const int groups = std::min(chunk, product.groups - first);
    const std::byte* weights = product.panel + first * stride;
    const std::byte* upcoming = weights + groups * stride;
    const Epilogue* epilogue = first + groups == product.groups ? product.epilogue : nullptr;
    if (widened) kernels.widen(format, weights, groups, wide);
    for (int row = 0; row < product.rows; row += kernels.full_height, upcoming += share) {
      // Each tile fetches its share of the next chunk, so that memory works while the core does.
      for (int i = 0; i < share; i += kCacheLine) prefetch<1, Cache::second>(upcoming + i);
      const int height = tile_height(product.rows - row, kernels.full_height);
      const std::byte* inputs = product.inputs + (row * product.groups + first * height) * staged_bytes;
      float* sums = product.sums + row * kPanelOutputs;
      if (first == 0) clear_sums(sums, height);
      if (epilogue != nullptr) prefetch_output(epilogue->output, row, row + height);
      if (widened && height == kernels.full_height) {
        kernels.wide_tile({&format, wide, groups, inputs, sums});
      } else {
        kernels.of_height(height)({&format, weights, groups, inputs, sums});
      }
      if (epilogue != nullptr) finish(*epilogue, product.sums, row, row + height);
    }
  }
}

inline void multiply_panel(const PanelProduct& product, const TileKernels& kernels, int staged_bytes) {
  const int height = tile_height(product.rows, kernels.full_height);
  if (product.rows > height || height > kTileRows) return multiply_in_chunks(product, kernels, staged_bytes);
  clear_sums(product.sums, height);
  if (product.epilogue != nullptr) prefetch_output(product.epilogue->output, 0, height);
  kernels.of_height(height)({&product.format, product.panel, product.groups, product.inputs, product.sums});
  if (product.epilogue != nullptr) finish(*product.epilogue, product.sums, 0, height);
}

template <DType kType>
void multiply_dense(const PanelProduct& product) {
  multiply_panel(product, kTileKernels<DenseTiles<kType>>, kDenseColumns * sizeof(float));
}

template <typename Codes>
struct IntegerPanels {
  static constexpr int kFullHeight = kTileRows;

  static void multiply(const PanelProduct& product) {
    using Wide = WideCodes<std::max(Codes::kBits, 4), Codes::kSteps>;
    TileKernels kernels = kTileKernels<IntegerTiles<Codes>>;
    kernels.widen = IntegerTiles<Codes>::widen;
    kernels.wide_tile = IntegerTiles<Wide>::template multiply<kTileRows>;
    multiply_panel(product, kernels, product.format.group_size + kStagedFactorBytes);
  }
};

template <template <typename Codes> typename Panels, typename Codes>
LinearKernels kernels_for_codes(const WeightFormat& format) {
  return {Panels<Codes>::kFullHeight, format.group_size + kStagedFactorBytes, stage_bytes<Codes::kSteps>,
          Panels<Codes>::multiply, remainder_of_bytes<>};
}

template <template <typename Codes> typename Panels>
LinearKernels integer_kernels(const WeightFormat& format) {
  if (format.kind == WeightFormat::Kind::fp4) {
    return format.group_size < kUnitColumns ? kernels_for_codes<Panels, Fp4Codes<kShortUnitSteps>>(format)
                                            : kernels_for_codes<Panels, Fp4Codes<kUnitSteps>>(format);
  }
  constexpr decltype(KernelSet::linear) kByWidth[] = {
      kernels_for_codes<Panels, AffineCodes<2>>, kernels_for_codes<Panels, AffineCodes<3>>,
      kernels_for_codes<Panels, AffineCodes<4>>, kernels_for_codes<Panels, AffineCodes<5>>,
      kernels_for_codes<Panels, AffineCodes<6>>, nullptr,
      kernels_for_codes<Panels, AffineCodes<8>>};
  return kByWidth[format.bits - 2](format);
}

}  // namespace treadle::cpu::TREADLE_ISA
