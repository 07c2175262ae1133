#include "backend/cuda/matmul_tiles.cuh"

// The matmul for many rows on mma instructions. Each of four warps takes two tiles and the whole band.

namespace treadle::cuda {
namespace {

constexpr int kWarpTiles = 2;
constexpr int kThreads = kPanelTiles / kWarpTiles * kWarp;
constexpr int kOctets = 16;
constexpr int kBandRows = 8 * kOctets;
constexpr int kInputBytes = kBandRows * kBlockColumns * sizeof(Bf16);
constexpr int kStages = 2;

using InputRows = SwizzledRows<kBlockColumns>;

struct Arguments {
  Matmul matmul;
  Tiling tiling;
};

constexpr int stage_bytes(const PackedWeights& weights) {
  return kInputBytes + kPanelTiles * weights.block_bytes();
}

__device__ void load_stage(const Matmul& matmul, const Unit& unit, int block, uint8_t* stage) {
  const InputRows inputs{reinterpret_cast<Bf16*>(stage)};
#pragma unroll
  for (int first = 0; first < kBandRows; first += kThreads / InputRows::kPieces) {
    const int row = first + threadIdx.x / InputRows::kPieces;
    const int piece = threadIdx.x % InputRows::kPieces;
    const size_t source = min(unit.first_row + row, unit.end_row - 1);
    copy_async(inputs.piece(row, piece),
               matmul.input.data + source * matmul.input.stride + block * kBlockColumns + piece * 8);
  }
  constexpr int kTileThreads = kThreads / kPanelTiles;
  const PackedWeights& weights = matmul.weights;
  const int tile = threadIdx.x / kTileThreads;
  const uint8_t* source =
      weights.block(unit.expert * weights.tiles + min(unit.first_tile + tile, weights.tiles - 1), block);
  for (int offset = threadIdx.x % kTileThreads * 16; offset < weights.block_bytes();
       offset += kTileThreads * 16) {
    copy_async(stage + kInputBytes + tile * weights.block_bytes() + offset, source + offset);
  }
  commit_copies();
}

template <typename Decoder, DType kType>
__global__ void __launch_bounds__(kThreads) multiply(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint8_t shared[];
  const PackedWeights& weights = args.matmul.weights;
  const Unit unit = args.tiling.unit(args.matmul, blockIdx.x, weights.blocks);
  if (unit.first_row >= unit.end_row) return;
  const int lane = lane_index();
  const int first_tile = warp_index() * kWarpTiles;
  const auto stage = [&](int block) { return shared + block % kStages * stage_bytes(weights); };

  float sums[kWarpTiles][kOctets][4] = {};
  load_stage(args.matmul, unit, unit.first_step, stage(unit.first_step));
  for (int block = unit.first_step; block < unit.end_step; ++block) {
    await_copies<0>();
    __syncthreads();
    if (block + 1 < unit.end_step) load_stage(args.matmul, unit, block + 1, stage(block + 1));
    uint32_t fragments[kWarpTiles][kBlockSteps][4];
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      const Decoder decoder(stage(block) + kInputBytes + (first_tile + tile) * weights.block_bytes(),
                            weights.grids, lane);
#pragma unroll
      for (int step = 0; step < kBlockSteps; ++step) decode_as<kType>(decoder, step, fragments[tile][step]);
    }
    const InputRows inputs{reinterpret_cast<Bf16*>(stage(block))};
#pragma unroll
    for (int step = 0; step < kBlockSteps; ++step) {
#pragma unroll
      for (int octet = 0; octet < kOctets; octet += 2) {
        uint32_t input[4];
        load_matrices(input, inputs.piece(8 * octet + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
#pragma unroll
        for (int tile = 0; tile < kWarpTiles; ++tile) {
          multiply_add<kType>(sums[tile][octet], fragments[tile][step], input[0], input[1]);
          multiply_add<kType>(sums[tile][octet + 1], fragments[tile][step], input[2], input[3]);
        }
      }
    }
  }
  // One copy of the epilogue's code serves both tiles.
#pragma unroll 1
  for (int tile = 0; tile < kWarpTiles; ++tile) {
    finish_tile<kType>(args.matmul, args.tiling, unit, unit.first_tile + first_tile + tile, sums[0]);
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i) sums[0][i / 4][i % 4] = sums[1][i / 4][i % 4];
  }
}

}  // namespace

void multiply_tiles_sm80(Device& device, const Matmul& matmul) {
  Tiling tiling = choose_tiling(device, matmul, kBandRows, 2 * device.processors());
  reserve_partials(device, tiling);
  with_decoder(matmul.weights, [&](auto decoder) {
    using Decoder = typename decltype(decoder)::type;
    device.launch(
        matmul.input.type == DType::f16 ? multiply<Decoder, DType::f16> : multiply<Decoder, DType::bf16>,
        {dim3(tiling.units()), kThreads, kStages * stage_bytes(matmul.weights)}, {matmul, tiling});
  });
}

}  // namespace treadle::cuda
