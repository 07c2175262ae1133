#include "backend/cuda/matmul_tiles.cuh"
#include "backend/cuda/tensor_map.cuh"
#include "backend/cuda/wgmma.cuh"

// The matmul for many rows on Hopper. Weights are wgmma's left operand, which may come from registers, so
// packed weights never take their full size in memory. One warpgroup decodes while the other multiplies.

namespace treadle::cuda {
namespace {

/// Narrow bands take two blocks between barriers, since they wait more on decoding than on the products.
constexpr int stage_blocks(int band_rows, int bits) {
  return band_rows <= 64 && bits != kDenseBits ? 2 : 1;
}

struct Arguments {
  CUtensorMap weight_map;
  CUtensorMap input_map;
  Matmul matmul;
  Tiling tiling;
  int stages;
  int stage_blocks;
  int steps;  ///< Copies beyond the last block bring zeros.

  constexpr int input_bytes() const { return stage_blocks * tiling.band_rows * kBlockColumns * sizeof(Bf16); }
  constexpr int weight_bytes() const { return stage_blocks * kPanelTiles * matmul.weights.block_bytes(); }
};

/// Narrow bands leave the tensor cores waiting on decoding, so more warps have to share them.
constexpr int resident_blocks(int band_rows) {
  return band_rows <= 64 ? 2 : 1;
}

/// The widest band needs the registers of a whole producing warpgroup.
constexpr bool moves_registers(int band_rows) {
  return band_rows == 256;
}
[[maybe_unused]] constexpr int count_threads(int band_rows) {
  return kPanelTiles * kWarp + (moves_registers(band_rows) ? kWarpgroup : kWarp);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// The widest band has no registers to spare for experts.
constexpr bool takes_groups(int band_rows) {
  return !moves_registers(band_rows);
}

/// Shared memory: every stage's inputs, every stage's weights, and the barriers.
struct Ring {
  const Arguments& args;
  uint8_t* shared;

  __device__ uint8_t* inputs(int stage) const { return shared + stage * args.input_bytes(); }
  __device__ uint8_t* weights(int stage) const { return inputs(args.stages) + stage * args.weight_bytes(); }
  __device__ RingBarriers& barriers() const { return *reinterpret_cast<RingBarriers*>(weights(args.stages)); }
};

template <bool kMayGroup>
__device__ void produce(const Arguments& args, const Ring& ring) {
  RingBarriers& barriers = ring.barriers();
  const uint64_t input_policy = evict_normally();
  const uint64_t weight_policy = args.tiling.bands == 1 ? evict_first() : input_policy;
  const auto load_weights = [&](const Unit& unit, int step, int stage) {
    barriers.filled[stage].arrive_expecting(args.weight_bytes() + args.input_bytes());
    copy_box(ring.weights(stage), args.weight_map, unit.expert * args.matmul.weights.tiles + unit.first_tile,
             step * args.stage_blocks, barriers.filled[stage], weight_policy);
  };

  const Unit first = args.tiling.unit<false>(args.matmul, blockIdx.x, args.steps);
  // More early stages would hold up the kernel before this one, and experts are not yet chosen.
  int early = args.matmul.grouping.groups != nullptr ? 0 : min(2, first.end_step - first.first_step);
  for (int stage = 0; stage < early; ++stage) load_weights(first, first.first_step + stage, stage);
  prefetch_map(args.input_map);
  await_earlier_kernels();

  RingCursor cursor;
  for (int index = blockIdx.x; index < args.tiling.units(); index += gridDim.x) {
    const Unit unit = args.tiling.unit<kMayGroup>(args.matmul, index, args.steps);
    if (kMayGroup) args.tiling.prefetch_group(args.matmul, index + gridDim.x);
#pragma unroll 1
    for (int step = unit.first_step; step < unit.end_step; ++step, cursor.advance(args.stages)) {
      if (early-- <= 0) {
        barriers.drained[cursor.stage].wait(cursor.parity ^ 1);
        load_weights(unit, step, cursor.stage);
      }
      copy_box(ring.inputs(cursor.stage), args.input_map, unit.first_row, step * args.stage_blocks,
               barriers.filled[cursor.stage], input_policy);
    }
  }
}

template <typename Decoder, int kBandRows, DType kType>
__device__ void consume(const Arguments& args, const Ring& ring, int warp) {
  constexpr int kBlocks = stage_blocks(kBandRows, Decoder::kWeightBits);
  const PackedWeights& weights = args.matmul.weights;
  RingBarriers& barriers = ring.barriers();
  await_earlier_kernels();
  RingCursor cursor;
  for (int index = blockIdx.x; index < args.tiling.units(); index += gridDim.x) {
    const Unit unit = args.tiling.unit<takes_groups(kBandRows)>(args.matmul, index, args.steps);
    float sums[kBandRows / 8][4] = {};
#pragma unroll 1
    for (int step = unit.first_step; step < unit.end_step; ++step, cursor.advance(args.stages)) {
      const uint8_t* blocks = ring.weights(cursor.stage) + warp * weights.block_bytes();
      const uint64_t inputs = describe_rows(ring.inputs(cursor.stage));
      barriers.filled[cursor.stage].wait(cursor.parity);
      uint32_t fragments[kBlocks][kBlockSteps][4];
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const Decoder decoder(blocks + block * kPanelTiles * weights.block_bytes(), weights.grids,
                              lane_index());
#pragma unroll
        for (int i = 0; i < kBlockSteps; ++i) decode_as<kType>(decoder, i, fragments[block][i]);
        pin(fragments[block]);
        if (block == 0) pin(sums);
        begin_products();
#pragma unroll
        for (int i = 0; i < kBlockSteps; ++i)
          start_product<false, true, kType>(sums, fragments[block][i],
                                            inputs + 8 * kBandRows * block + 2 * i);
        commit_products();
      }
      await_products<0>();
      pin(sums);
      if (lane_index() == 0) barriers.drained[cursor.stage].arrive();
    }
    finish_tile<kType>(args.matmul, args.tiling, unit, unit.first_tile + warp, sums);
  }
}

#endif

template <typename Decoder, int kBandRows, DType kType>
__global__ void __launch_bounds__(count_threads(kBandRows), resident_blocks(kBandRows))
    multiply([[maybe_unused]] const __grid_constant__ Arguments args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) uint8_t shared[];
  admit_next_kernel();
  const Ring ring{args, shared};
  ring.barriers().reset(1, kPanelTiles);
  const int warp = warp_index();
  if (warp < kPanelTiles) {
    if constexpr (moves_registers(kBandRows)) take_registers<232>();
    consume<Decoder, kBandRows, kType>(args, ring, warp);
  } else {
    if constexpr (moves_registers(kBandRows)) give_up_registers<40>();
    if (warp == kPanelTiles && is_elected()) produce<takes_groups(kBandRows)>(args, ring);
  }
#endif
}

template <typename Decoder, DType kType>
auto kernel_for(int band_rows) {
  // Only experts, which take bfloat16, have the narrowest band.
  if (band_rows == 16) return multiply<Decoder, 16, DType::bf16>;
  if (band_rows == 32) return multiply<Decoder, 32, kType>;
  if (band_rows == 64) return multiply<Decoder, 64, kType>;
  return band_rows == 128 ? multiply<Decoder, 128, kType> : multiply<Decoder, 256, kType>;
}

int count_slots(const Device& device, int band_rows) {
  return device.processors() * resident_blocks(band_rows);
}

Tiling choose_band(const Device& device, const Matmul& matmul) {
  const auto tiling_of = [&](int band_rows) {
    return choose_tiling(device, matmul, band_rows, count_slots(device, band_rows));
  };
  if (matmul.grouping.groups != nullptr) return tiling_of(matmul.grouping.max_rows);
  for (const int band_rows : {32, 64, 128}) {
    if (matmul.lines() <= band_rows) return tiling_of(band_rows);
  }
  const Tiling narrow = tiling_of(128);
  const Tiling wide = tiling_of(256);
  const auto time = [&](const Tiling& tiling) {
    return estimate_time(tiling, matmul.weights.blocks, device.processors());
  };
  // A block of a narrow band takes about three fifths of the time.
  return 3 * time(narrow) < 5 * time(wide) ? narrow : wide;
}

}  // namespace

void multiply_tiles_sm90(Device& device, const Matmul& matmul) {
  const PackedWeights& weights = matmul.weights;
  Arguments args{.matmul = matmul, .tiling = choose_band(device, matmul)};
  reserve_partials(device, args.tiling);
  const int band_rows = args.tiling.band_rows;
  args.stage_blocks = stage_blocks(band_rows, weights.bits);
  args.steps = divide_up(weights.blocks, args.stage_blocks);
  args.weight_map = make_map({weights.data, weights.tiles * weights.experts, weights.tile_bytes(),
                              weights.blocks, weights.block_bytes(), kPanelTiles, args.stage_blocks},
                             CU_TENSOR_MAP_SWIZZLE_NONE);
  args.input_map = map_inputs(matmul, band_rows, args.stage_blocks);
  const int stage_bytes = args.input_bytes() + args.weight_bytes();
  constexpr int kBarrierBytes = sizeof(RingBarriers);
  args.stages = std::min(kMaxStages, (device.shared_bytes(resident_blocks(band_rows)) - kBarrierBytes -
                                      Device::kLeftForSmallKernels) /
                                         stage_bytes);

  const Launch shape{dim3(std::min(args.tiling.units(), count_slots(device, band_rows))),
                     count_threads(band_rows), args.stages * stage_bytes + kBarrierBytes};
  with_decoder(weights, [&](auto decoder) {
    using Decoder = typename decltype(decoder)::type;
    device.launch(matmul.input.type == DType::f16 ? kernel_for<Decoder, DType::f16>(band_rows)
                                                  : kernel_for<Decoder, DType::bf16>(band_rows),
                  shape, args);
  });
}

}  // namespace treadle::cuda
