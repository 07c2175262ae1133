#pragma once

#include "backend/cuda/weight_decoder.cuh"

// Two ways for a warp to add one block of each of a few tiles, times a few octets of rows, to its sums.

namespace treadle::cuda {

/// The right operands for 8 rows of one block, as two calls of `load_matrices` leave them.
using BlockInput = uint32_t[2][4];

__device__ inline void multiply_step(float (&sums)[4], const uint32_t (&fragment)[4], const BlockInput& input,
                                     int step) {
  multiply_add(sums, fragment, input[step / 2][step % 2 * 2], input[step / 2][step % 2 * 2 + 1]);
}

template <typename Decoder, int kTiles, int kOctets>
__device__ void multiply_weights(const Decoder (&decoders)[kTiles], const BlockInput (&inputs)[kOctets],
                                 float (&sums)[kOctets][kTiles][4]) {
#pragma unroll
  for (int i = 0; i < kBlockSteps * kTiles; ++i) {
    uint32_t fragment[4];
    decoders[i % kTiles].decode(i / kTiles, fragment);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      multiply_step(sums[octet][i % kTiles], fragment, inputs[octet], i / kTiles);
  }
}

/// Multiplies the bare codes, and applies the block's one grid to its sums, which are far fewer than its
/// weights.
template <typename Decoder, int kTiles, int kOctets>
__device__ void multiply_codes(const Decoder (&decoders)[kTiles], const BlockInput (&inputs)[kOctets],
                               float (&sums)[kOctets][kTiles][4]) {
  // One product gives the sum of each row's inputs, and what middle codes would make of them.
  constexpr uint32_t kOnes = twice(0x3f80);
  constexpr uint32_t kProbe[4] = {kOnes, Decoder::raised_middle(0), kOnes, Decoder::raised_middle(1)};
  float totals[kOctets][4] = {};
#pragma unroll
  for (int i = 0; i < kBlockSteps * kOctets; ++i)
    multiply_step(totals[i % kOctets], kProbe, inputs[i % kOctets], i / kOctets);
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    float raised[kOctets][4] = {};
#pragma unroll
    for (int step = 0; step < kBlockSteps; ++step) {
      uint32_t fragment[4];
      decoders[tile].raise(step, fragment);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        multiply_step(raised[octet], fragment, inputs[octet], step);
    }
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i) {
      const float2 grid = decoders[tile].grid(i % 4 / 2);
      const float(&total)[4] = totals[i / 4];
      float& sum = sums[i / 4][tile][i % 4];
      sum = fmaf(grid.x, raised[i / 4][i % 4] - total[2 + i % 2], fmaf(grid.y, total[i % 2], sum));
    }
  }
}

/// The quicker of the two that suits the format.
template <int kGrids, typename Decoder, int kTiles, int kOctets>
__device__ void multiply_block(const Decoder (&decoders)[kTiles], const BlockInput (&inputs)[kOctets],
                               float (&sums)[kOctets][kTiles][4]) {
  if constexpr (Decoder::kCanRaise && kGrids == 1) {
    multiply_codes(decoders, inputs, sums);
  } else {
    multiply_weights(decoders, inputs, sums);
  }
}

}  // namespace treadle::cuda
