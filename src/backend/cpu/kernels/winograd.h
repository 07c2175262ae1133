#pragma once

#include "backend/cpu/kernels/multiply.h"

// Winograd's inner product, for processors that add bytes on more pipes than they multiply them on.
// (v + b)(w + a) is va + wb, plus one term of the codes v and w alone and one of the inputs a and b alone, so
// two additions take the place of a multiplication. Half of the columns go that way, which keeps all pipes
// busy. The sums are whole numbers, so the results have the bits of the plain tiles.

namespace treadle::cpu::TREADLE_ISA {

template <int kBits>
struct WinogradPanels {
  /// Inputs stay within this. The first code of a pair is raised by as much, so that its sum is unsigned.
  static constexpr int kLargestInput = 120;
  /// The second code is lowered by this, so that its sum is a signed byte.
  static constexpr int kMiddleCode = 8;
  /// Step s of a unit is paired with step s + kApart, if s is below kPairs.
  static constexpr int kApart = kUnitSteps / 2;
  static constexpr int kPairs = 2;

  using Plain = IntegerTiles<AffineCodes<kBits>>;

  TREADLE_INLINE static U32 add_bytes(U32 a, U32 b) {
    using Wrapping = uint8_t __attribute__((vector_size(kVectorBytes)));
    return as<U32>(as<Wrapping>(a) + as<Wrapping>(b));
  }

  /// Adds the inputs' term, negated, to a full tile.
  static void stage(const WeightFormat& format, std::span<const float> row, std::byte* tile, int height,
                    int slot) {
    stage_bytes<kUnitSteps, kLargestInput>(format, row, tile, height, slot);
    if (height != kTileRows) return;
    const int group = format.group_size;
    for (size_t first = 0; first < row.size();
         first += group, tile += height * (group + kStagedFactorBytes)) {
      __m128i terms = _mm_setzero_si128();
      __m128i lowered = _mm_setzero_si128();
      for (int column = 0; column < group; column += kUnitColumns) {
        const std::byte* unit = tile + column * height + slot * kUnitColumns;
        const __m128i a = _mm_cvtsi64_si128(load<int64_t>(unit));
        const __m128i b = _mm_cvtsi64_si128(load<int64_t>(unit + kApart * kStepColumns));
        terms = _mm_dpbusd_epi32(terms, _mm_add_epi8(b, _mm_set1_epi8(kLargestInput)), a);
        lowered = _mm_dpbusd_epi32(lowered, _mm_set1_epi8(kMiddleCode), b);
      }
      const __m128i halves = _mm_sub_epi32(lowered, terms);
      store(tile + height * (group + 2 * sizeof(float)) + slot * sizeof(int32_t),
            _mm_cvtsi128_si32(halves) + _mm_extract_epi32(halves, 1));
    }
  }

  /// Like the plain one, with the paired codes moved, and their term, negated, after the grid.
  static void widen(const WeightFormat& format, const std::byte* weights, int groups, std::byte* wide) {
    const U32 raise = U32{} + 0x01010101U * kLargestInput;
    const U32 lower = U32{} + 0x01010101U * (256 - kMiddleCode);
    for (int group = 0; group < groups; ++group) {
      DotSum<8> terms[2] = {};
      for (int column = 0; column < format.group_size; column += kUnitColumns, weights += Plain::kUnitBytes) {
        TREADLE_UNROLL
        for (int i = 0; i < 2 * kApart; ++i) {
          U32 v = affine_codes<kBits>(weights, i / 2, i % 2);
          U32 w = affine_codes<kBits>(weights, i / 2 + kApart, i % 2);
          if (i / 2 < kPairs) terms[i % 2].add(0, v = add_bytes(v, raise), w = add_bytes(w, lower));
          store(wide + i * kVectorBytes, v);
          store(wide + (i + 2 * kApart) * kVectorBytes, w);
        }
        wide += kUnitSteps * kPanelWordBytes;
      }
      for (int half = 0; half < 2; ++half) {
        const Grid grid = load_grid(format.dtype, weights, half);
        store(wide + half * kVectorBytes, grid.scale);
        store(wide + half * kVectorBytes + kPanelWordBytes, grid.bias);
        store(wide + half * kVectorBytes + 2 * kPanelWordBytes, -terms[half].total);
      }
      weights += kPanelOutputs * AffineCodes<kBits>::grid_bytes(format);
      wide += 3 * kPanelWordBytes;
    }
  }

  TREADLE_INLINE static void add_unit(DotSum<8> (&dots)[2 * kTileRows], const std::byte* weights,
                                      const std::byte* inputs) {
    TREADLE_UNROLL
    for (int turn = 0; turn < kApart; ++turn) {
      const int step = turn / 2 + turn % 2 * kPairs;  // Paired and plain steps alternate.
      const U32 v[] = {affine_codes<8>(weights, step, 0), affine_codes<8>(weights, step, 1)};
      const U32 w[] = {affine_codes<8>(weights, step + kApart, 0),
                       affine_codes<8>(weights, step + kApart, 1)};
      TREADLE_UNROLL
      for (int row = 0; row < kTileRows; ++row) {
        const U32 a = U32{} + load<uint32_t>(inputs + row * kUnitColumns + step * kStepColumns);
        const U32 b = U32{} + load<uint32_t>(inputs + row * kUnitColumns + (step + kApart) * kStepColumns);
        TREADLE_UNROLL
        for (int half = 0; half < 2; ++half) {
          DotSum<8>& dot = dots[2 * row + half];
          if (step < kPairs) {
            dot.add(0, add_bytes(v[half], b), add_bytes(w[half], a));
          } else {
            dot.add(0, v[half], a);
            dot.add(0, w[half], b);
          }
        }
      }
    }
  }

  static void multiply_tile(const TileProduct& product) {
    const int units = product.format->group_size / kUnitColumns;
    const std::byte* weights = product.weights;
    const std::byte* inputs = product.inputs;
    float* sums = product.sums;
    for (int group = product.groups; group > 0; --group) {
      const std::byte* grid = weights + units * kUnitSteps * kPanelWordBytes;
      const std::byte* factors = inputs + units * kTileRows * kUnitColumns;
      DotSum<8> dots[2 * kTileRows];
      TREADLE_UNROLL
      for (int i = 0; i < 2 * kTileRows; ++i) {
        dots[i].total = load<I32>(grid + 2 * kPanelWordBytes + i % 2 * kVectorBytes) +
                        load<int32_t>(factors + 4 * (2 * kTileRows + i / 2));
      }
      do {
        add_unit(dots, weights, inputs);
        inputs += kTileRows * kUnitColumns;
      } while ((weights += kUnitSteps * kPanelWordBytes) < grid);

      const Grid grids[] = {load_grid(DType::f32, grid, 0), load_grid(DType::f32, grid, 1)};
      TREADLE_UNROLL
      for (int i = 0; i < 2 * kTileRows; ++i) {
        store(sums + i * kLanes,
              add_group(load(sums + i * kLanes), dots[i].total, grids[i % 2],
                        load<float>(factors + 4 * (i / 2)), load<float>(factors + 4 * (kTileRows + i / 2))));
      }
      weights += 3 * kPanelWordBytes;
      inputs += kStagedFactorBytes * kTileRows;
      asm("" : "+r"(sums));  // As in the plain tiles.
    }
  }

  static void multiply(const PanelProduct& product) {
    TileKernels kernels = kTileKernels<Plain>;
    kernels.widen = widen;
    kernels.wide_tile = multiply_tile;
    multiply_panel(product, kernels, product.format.group_size + kStagedFactorBytes);
  }

  static LinearKernels kernels(const WeightFormat& format) {
    return {kTileRows, format.group_size + kStagedFactorBytes, stage, multiply,
            remainder_of_bytes<kLargestInput>};
  }
};

}  // namespace treadle::cpu::TREADLE_ISA
