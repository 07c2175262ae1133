#pragma once

#include <algorithm>

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/weight_decoder.cuh"
#include "core/arithmetic.h"

// What the matmuls for many rows share. A unit of work is a panel of 8 tiles, times a band of input rows,
// over one of `splits` ranges of steps, each of a block or two. With experts, each group is a band. Until
// the epilogue, the two lines of a split row count as two rows.

namespace treadle::cuda {

constexpr int kPanelTiles = 8;

struct Unit {
  int first_tile;
  int first_row;
  int split;
  int first_step;
  int end_step;
  int end_row;  ///< Rows from here on are not the unit's.
  int expert;
};

struct Tiling {
  int band_rows;
  int bands;
  int panels;
  int splits;
  float4* partials;
  unsigned* counters;

  constexpr int units() const { return bands * panels * splits; }

  /// While weights stream, a read that misses the nearest cache takes as long as several steps.
  __device__ void prefetch_group(const Matmul& matmul, int index) const {
    if (matmul.grouping.groups != nullptr && index < units())
      prefetch_near(matmul.grouping.groups + index / panels);
  }

  /// Units that run together share their weights, or a group's rows.
  template <bool kMayGroup = true>
  __device__ Unit unit(const Matmul& matmul, int index, int steps) const {
    if (kMayGroup && matmul.grouping.groups != nullptr) {
      const ExpertGroup group = matmul.grouping.groups[index / panels];
      return {index % panels * kPanelTiles, group.first_row, 0, 0, group.rows > 0 ? steps : 0,
              group.first_row + group.rows, group.expert};
    }
    const int split = index / bands % splits;
    return {index / bands / splits * kPanelTiles,
            index % bands * band_rows,
            split,
            steps * split / splits,
            steps * (split + 1) / splits,
            matmul.lines(),
            0};
  }
};

/// The time of a tiling on `slots` resident thread blocks, in units of one slot's time for one block.
inline int estimate_time(const Tiling& tiling, int blocks, int slots) {
  constexpr int kEpilogueTime = 3;
  const int merge_time = tiling.splits == 1 ? 0 : 4 + tiling.splits;
  return divide_up(tiling.units(), slots) * (divide_up(blocks, tiling.splits) + kEpilogueTime + merge_time);
}

/// Splits the blocks where there would otherwise be too few units to fill the GPU, unless a row's sums
/// may not depend on the number of rows.
inline Tiling choose_tiling(const Device& device, const Matmul& matmul, int band_rows, int slots) {
  constexpr int kMaxSplits = 8;
  const int blocks = matmul.weights.blocks;
  Tiling best{band_rows, divide_up(matmul.lines(), band_rows), divide_up(matmul.weights.tiles, kPanelTiles),
              1};
  if (matmul.grouping.groups != nullptr) return {band_rows, matmul.grouping.count, best.panels, 1};
  if (best.units() > 2 * slots || device.deterministic()) return best;
  for (Tiling other = best; other.splits <= std::min(kMaxSplits, blocks); ++other.splits) {
    if (estimate_time(other, blocks, slots) < estimate_time(best, blocks, slots)) best = other;
  }
  return best;
}

inline void reserve_partials(Device& device, Tiling& tiling) {
  if (tiling.splits == 1) return;
  tiling.partials =
      device.scratch<float4>(Scratch::partials, static_cast<size_t>(tiling.units()) * kPanelTiles *
                                                    kTileRows * tiling.band_rows / 4);
  tiling.counters = device.counters();
}

/// Hands in a warp's sums over one split. The last warp to do so gets the total, added in a fixed order.
template <int kOctets>
__device__ bool merge_splits(const Tiling& tiling, int slot, int split, float (&sums)[kOctets][4]) {
  float4* partials =
      tiling.partials + static_cast<size_t>(slot) * tiling.splits * kOctets * kWarp + lane_index();
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
    float(&sum)[4] = sums[octet];
    __stcg(partials + (split * kOctets + octet) * kWarp, float4{sum[0], sum[1], sum[2], sum[3]});
    sum[0] = sum[1] = sum[2] = sum[3] = 0;
  }
  __syncwarp();
  const bool last = lane_index() == 0 && arrives_last(tiling.counters + slot, tiling.splits);
  __syncwarp();
  if (!__any_sync(kAllLanes, last)) return false;
#pragma unroll(kOctets <= 4 ? 4 : 1)
  for (int other = 0; other < tiling.splits; ++other) {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const float4 part = __ldcg(partials + (other * kOctets + octet) * kWarp);
      sums[octet][0] += part.x;
      sums[octet][1] += part.y;
      sums[octet][2] += part.z;
      sums[octet][3] += part.w;
    }
  }
  return true;
}

/// Writes a warp's sums for one tile and 8 * kOctets lines. The usual epilogues have unrolled code.
template <int kLinesPerRow, DType kType, int kOctets>
__device__ __forceinline__ void write_tile(const Matmul& matmul, const Unit& unit, int tile,
                                           float (&sums)[kOctets][4]) {
  constexpr int kOwn = 2 / kLinesPerRow;  // A lane's rows in each octet.
  constexpr int kRows = kOwn * kOctets;
  const Epilogue& epilogue = matmul.epilogue;
  const Tensor& output = epilogue.output;
  const int pair = tile * 8 + lane_index() / 4;
  const int own_row = unit.first_row / kLinesPerRow + lane_index() % 4 * kOwn;
  const int rows_left = unit.end_row / kLinesPerRow - own_row;
  const auto row_at = [](int i) { return i / kOwn * 4 * kOwn + i % kOwn; };
  const float2 bias = pair_bias(epilogue, pair, unit.expert);
  const float* factors = matmul.input.factors;
  float2 totals[kRows];
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
    const int row = min(own_row + row_at(kOwn * octet), (output.rows - 1) / kOwn * kOwn);
    float2 factor{1, 1};
    if (factors != nullptr)
      factor = kOwn == 2 ? *reinterpret_cast<const float2*>(factors + row) : float2{factors[row]};
    if constexpr (kType == DType::f16) factor = {factor.x / (1 << kHalfLift), factor.y / (1 << kHalfLift)};
    float(&sum)[4] = sums[octet];
    if constexpr (kOwn == 1) join_split_row(sum);
    totals[kOwn * octet] = {fmaf(sum[0], factor.x, bias.x), fmaf(sum[2], factor.x, bias.y)};
    if constexpr (kOwn == 2)
      totals[2 * octet + 1] = {fmaf(sum[1], factor.y, bias.x), fmaf(sum[3], factor.y, bias.y)};
  }
  const auto write_all = [&](auto* column, auto write) {
    column += static_cast<size_t>(own_row) * output.stride;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      write(column + row_at(i) * output.stride, totals[i].x, totals[i].y, row_at(i) < rows_left);
  };
  const bool is_bare = epilogue.addends.data == nullptr;
  const bool whole_pairs = is_bare && !epilogue.gated && 2 * pair + 1 < output.cols &&
                           output.stride % 2 == 0 && reinterpret_cast<uintptr_t>(output.data) % 8 == 0;
  const bool gates =
      is_bare && epilogue.gated && SigmoidGate::covers(epilogue.activation) && pair < output.cols;
  const bool activates = epilogue.activation != Activation::none;
  if (whole_pairs && !activates && epilogue.accumulate) {
    write_all(static_cast<float*>(output.data) + 2 * pair,
              [](float* target, float first, float second, bool wanted) {
                add_pair_if(wanted, target, first, second);
              });
  } else if (whole_pairs && output.dtype == DType::bf16 &&
             (!activates || SigmoidGate::covers(epilogue.activation))) {
    if (activates) {
      const SigmoidGate gate(epilogue.activation);
#pragma unroll
      for (float2& total : totals) total = {gate(total.x), gate(total.y)};
    }
    write_all(static_cast<Bf16*>(output.data) + 2 * pair,
              [](Bf16* target, float first, float second, bool wanted) {
                store_if(wanted, target, pack(first, second));
              });
  } else if (whole_pairs && !activates) {
    write_all(static_cast<float*>(output.data) + 2 * pair,
              [](float* target, float first, float second, bool wanted) {
                store_if(wanted, target, first, second);
              });
  } else if (gates && output.dtype == DType::bf16) {
    const SigmoidGate gate(epilogue.activation);
    write_all(static_cast<Bf16*>(output.data) + pair,
              [&](Bf16* target, float first, float second, bool wanted) {
                store_if(wanted, target, static_cast<uint16_t>(pack(gate(first) * second, 0)));
              });
  } else if (kType == DType::f16 && gates && !epilogue.accumulate) {
    const SigmoidGate gate(epilogue.activation);
    write_all(static_cast<float*>(output.data) + pair,
              [&](float* target, float first, float second, bool wanted) {
                store_if(wanted, target, __float_as_uint(gate(first) * second));
              });
  } else {
    float2 spilled[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) spilled[i] = totals[i];
#pragma unroll 1
    for (int i = 0; i < kRows; ++i) {
      if (row_at(i) < rows_left) finish_pair(epilogue, own_row + row_at(i), pair, spilled[i]);
    }
  }
  __syncwarp();
}

template <DType kType, int kOctets>
__device__ __forceinline__ void finish_tile(const Matmul& matmul, const Tiling& tiling, const Unit& unit,
                                            int tile, float (&sums)[kOctets][4]) {
  if (tile >= matmul.weights.tiles || unit.first_row >= unit.end_row) return;
  const int slot = unit.first_row / (8 * kOctets) * matmul.weights.tiles + tile;
  if (tiling.splits > 1 && !merge_splits(tiling, slot, unit.split, sums)) return;
  if constexpr (kType == DType::f16) {
    if (matmul.input.split) return write_tile<2, kType>(matmul, unit, tile, sums);
  }
  write_tile<1, kType>(matmul, unit, tile, sums);
}

}  // namespace treadle::cuda
