#pragma once

#include "backend/cuda/weight_decoder.cuh"

// Two ways for a warp to add one block of each of a few tiles, times a few octets of rows, to its sums. The
// first decodes the weights.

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

// The other way multiplies the bare codes, and applies a block's one grid to its sums, which are far fewer
// than its weights. Tensor cores take those subnormal codes as they are. Inputs are lifted by 2^80, so that
// the products are normal numbers, 2^53 too small.

template <typename Decoder, int kGrids>
constexpr bool kTakesBareCodes = Decoder::kHasBareCodes&& kGrids == 1;

/// What the sums are still to be multiplied by.
template <typename Decoder, int kGrids>
constexpr float kSumUnit = kTakesBareCodes<Decoder, kGrids> ? 0x1p53F : 1;

/// Leaves the totals of rows 2 * quad and the next in the first two, in the unit of the sums.
__device__ inline void add_up_inputs(const BlockInput& input, float (&totals)[4]) {
  constexpr uint32_t kUnit = twice((127 - 53) << 7);
  constexpr uint32_t kUnits[4] = {kUnit, kUnit, kUnit, kUnit};
#pragma unroll
  for (int step = 0; step < kBlockSteps; ++step) multiply_step(totals, kUnits, input, step);
}

template <typename Decoder>
__device__ void lift_inputs(BlockInput& input) {
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    uint32_t& word = input[run / 4][run % 4];
    word = as_word(__hmul2(as_pair(word), as_pair(twice((127 + 80 - Decoder::bare_place(run)) << 7))));
  }
}

template <typename Decoder, int kOctets>
__device__ void multiply_bare_codes(const Decoder& decoder, const BlockInput (&lifted)[kOctets],
                                    float (&products)[kOctets][4]) {
#pragma unroll
  for (int step = 0; step < kBlockSteps; ++step) {
    uint32_t fragment[4];
    decoder.bare_codes(step, fragment);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      multiply_step(products[octet], fragment, lifted[octet], step);
  }
}

__device__ inline void add_on_grid(float& sum, float2 grid, float product, float input_total) {
  sum = fmaf(grid.x, product, fmaf(grid.y, input_total, sum));
}

template <typename Decoder, int kTiles, int kOctets>
__device__ void multiply_codes(const Decoder (&decoders)[kTiles], BlockInput (&inputs)[kOctets],
                               float (&sums)[kOctets][kTiles][4]) {
  float totals[kOctets][4] = {};
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
    add_up_inputs(inputs[octet], totals[octet]);
    lift_inputs<Decoder>(inputs[octet]);
  }
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    float products[kOctets][4] = {};
    multiply_bare_codes(decoders[tile], inputs, products);
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i)
      add_on_grid(sums[i / 4][tile][i % 4], decoders[tile].grid(i % 4 / 2), products[i / 4][i % 4],
                  totals[i / 4][i % 2]);
  }
}

/// The quicker of the two that suits the format. It uses the inputs up.
template <int kGrids, typename Decoder, int kTiles, int kOctets>
__device__ void multiply_block(const Decoder (&decoders)[kTiles], BlockInput (&inputs)[kOctets],
                               float (&sums)[kOctets][kTiles][4]) {
  if constexpr (kTakesBareCodes<Decoder, kGrids>) {
    multiply_codes(decoders, inputs, sums);
  } else {
    multiply_weights(decoders, inputs, sums);
  }
}

}  // namespace treadle::cuda
