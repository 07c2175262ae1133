#include <cuda.h>
#include <cudaTypedefs.h>

#include "backend/cuda/matmul_tiles.cuh"
#include "backend/cuda/pipeline.cuh"
#include "backend/cuda/wgmma.cuh"

// The matmul for many rows on Hopper. Weights are wgmma's left operand, which may come from registers, so
// packed weights never take their full size in memory. One warpgroup decodes while the other multiplies.

namespace treadle::cuda {
namespace {

constexpr int kSwizzleAlignment = 1024;

struct Arguments {
  CUtensorMap weight_map;
  CUtensorMap input_map;
  Matmul matmul;
  Tiling tiling;
  int stages;

  constexpr int input_bytes() const { return tiling.band_rows * kBlockColumns * sizeof(Bf16); }
  constexpr int weight_bytes() const { return kPanelTiles * matmul.weights.block_bytes(); }
};

/// Narrow bands leave the tensor cores waiting on decoding, so more warps have to share them.
constexpr int resident_blocks(int band_rows) {
  return band_rows <= 32 ? 3 : band_rows <= 64 ? 2 : 1;
}

/// The widest band needs the registers of a whole producing warpgroup.
constexpr bool moves_registers(int band_rows) {
  return band_rows == 256;
}
constexpr int count_threads(int band_rows) {
  return kPanelTiles * kWarp + (moves_registers(band_rows) ? kWarpgroup : kWarp);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Shared memory: every stage's inputs, every stage's weights, and the barriers.
struct Ring {
  const Arguments& args;
  uint8_t* shared;

  __device__ uint8_t* inputs(int stage) const { return shared + stage * args.input_bytes(); }
  __device__ uint8_t* weights(int stage) const { return inputs(args.stages) + stage * args.weight_bytes(); }
  __device__ RingBarriers& barriers() const { return *reinterpret_cast<RingBarriers*>(weights(args.stages)); }
};

__device__ void copy_box(void* target, const CUtensorMap& map, int column, int row, Barrier& barrier,
                         uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(target)),
      "l"(&map), "r"(column), "r"(row), "r"(barrier.address()), "l"(policy)
      : "memory");
}

__device__ void produce(const Arguments& args, const Ring& ring) {
  const PackedWeights& weights = args.matmul.weights;
  RingBarriers& barriers = ring.barriers();
  const uint64_t weight_policy = args.tiling.bands == 1 ? evict_first() : evict_normally();
  const auto load_weights = [&](const Unit& unit, int block, int stage) {
    barriers.filled[stage].expect(args.weight_bytes() + args.input_bytes());
    copy_box(ring.weights(stage), args.weight_map, block * weights.block_bytes() / 8, unit.first_tile,
             barriers.filled[stage], weight_policy);
  };

  const Unit first = args.tiling.unit(blockIdx.x, weights.blocks);
  int early = min(args.stages, first.end_block - first.first_block);
  for (int stage = 0; stage < early; ++stage) load_weights(first, first.first_block + stage, stage);
  asm volatile("prefetch.tensormap [%0];" ::"l"(&args.input_map));
  await_earlier_kernels();

  RingCursor cursor;
  for (int index = blockIdx.x; index < args.tiling.units(); index += gridDim.x) {
    const Unit unit = args.tiling.unit(index, weights.blocks);
    for (int block = unit.first_block; block < unit.end_block; ++block, cursor.advance(args.stages)) {
      if (early-- <= 0) {
        barriers.drained[cursor.stage].wait(cursor.parity ^ 1);
        load_weights(unit, block, cursor.stage);
      }
      copy_box(ring.inputs(cursor.stage), args.input_map, block * kBlockColumns, unit.first_row,
               barriers.filled[cursor.stage], evict_normally());
      barriers.filled[cursor.stage].arrive();
    }
  }
}

template <typename Decoder, int kOctets>
__device__ void consume(const Arguments& args, const Ring& ring, int warp) {
  const PackedWeights& weights = args.matmul.weights;
  RingBarriers& barriers = ring.barriers();
  await_earlier_kernels();
  RingCursor cursor;
  for (int index = blockIdx.x; index < args.tiling.units(); index += gridDim.x) {
    const Unit unit = args.tiling.unit(index, weights.blocks);
    float sums[kOctets][4] = {};
    for (int block = unit.first_block; block < unit.end_block; ++block, cursor.advance(args.stages)) {
      barriers.filled[cursor.stage].wait(cursor.parity);
      const Decoder decoder(ring.weights(cursor.stage) + warp * weights.block_bytes(), weights.grids,
                            lane_index());
      uint32_t fragments[kBlockSteps][4];
#pragma unroll
      for (int step = 0; step < kBlockSteps; ++step) decoder.decode(step, fragments[step]);
      const uint64_t inputs = describe_rows(ring.inputs(cursor.stage));
      pin(fragments);
      pin(sums);
      begin_products();
#pragma unroll
      for (int step = 0; step < kBlockSteps; ++step) start_product(sums, fragments[step], inputs + 2 * step);
      commit_products();
      await_products<0>();
      pin(sums);
      if (lane_index() == 0) barriers.drained[cursor.stage].arrive();
    }
    finish_tile(args.matmul, args.tiling, unit.first_tile + warp, unit.first_row, unit.split, sums);
  }
}

#endif

template <typename Decoder, int kBandRows>
__global__ void __launch_bounds__(count_threads(kBandRows), resident_blocks(kBandRows))
    multiply([[maybe_unused]] const __grid_constant__ Arguments args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(kSwizzleAlignment) uint8_t shared[];
  admit_next_kernel();
  const Ring ring{args, shared};
  ring.barriers().reset(1, kPanelTiles);
  const int warp = warp_index();
  if (warp < kPanelTiles) {
    if constexpr (moves_registers(kBandRows)) take_registers<232>();
    consume<Decoder, kBandRows / 8>(args, ring, warp);
  } else {
    if constexpr (moves_registers(kBandRows)) give_up_registers<40>();
    if (threadIdx.x == kPanelTiles * kWarp) produce(args, ring);
  }
#endif
}

struct Extent {
  size_t columns;
  size_t rows;
};

CUtensorMap make_map(void* data, CUtensorMapDataType type, Extent whole, size_t row_bytes, Extent box,
                     CUtensorMapSwizzle swizzle) {
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
          "find its driver's tensor maps");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const cuuint64_t sizes[] = {whole.columns, whole.rows};
  const cuuint64_t pitches[] = {row_bytes};
  const cuuint32_t box_sizes[] = {static_cast<cuuint32_t>(box.columns), static_cast<cuuint32_t>(box.rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, type, 2, data, sizes, pitches, box_sizes, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  check(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue, "describe a matrix");
  return map;
}

int count_slots(const Device& device, int band_rows) {
  return device.processors() * std::min(2, resident_blocks(band_rows));
}

Tiling choose_band(const Device& device, const Matmul& matmul) {
  const auto tiling_of = [&](int band_rows) {
    return choose_tiling(matmul, band_rows, count_slots(device, band_rows));
  };
  for (const int band_rows : {32, 64, 128}) {
    if (matmul.epilogue.output.rows <= band_rows) return tiling_of(band_rows);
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
  args.weight_map = make_map(weights.data, CU_TENSOR_MAP_DATA_TYPE_UINT64,
                             {weights.tile_bytes() / 8, size_t(weights.tiles)}, weights.tile_bytes(),
                             {size_t(weights.block_bytes() / 8), kPanelTiles}, CU_TENSOR_MAP_SWIZZLE_NONE);
  args.input_map = make_map(matmul.input.data, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                            {size_t(weights.blocks * kBlockColumns), size_t(matmul.epilogue.output.rows)},
                            matmul.input.stride * sizeof(Bf16), {kBlockColumns, size_t(band_rows)},
                            CU_TENSOR_MAP_SWIZZLE_128B);
  const int stage_bytes = args.input_bytes() + args.weight_bytes();
  constexpr int kBarrierBytes = sizeof(RingBarriers);
  args.stages = std::min(
      kMaxStages,
      (device.shared_bytes(std::min(3, resident_blocks(band_rows))) - kBarrierBytes - 640) / stage_bytes);

  const Launch shape{dim3(std::min(args.tiling.units(), count_slots(device, band_rows))),
                     count_threads(band_rows), args.stages * stage_bytes + kBarrierBytes};
  with_decoder(weights, [&](auto decoder) {
    using Decoder = typename decltype(decoder)::type;
    device.launch(band_rows == 32    ? multiply<Decoder, 32>
                  : band_rows == 64  ? multiply<Decoder, 64>
                  : band_rows == 128 ? multiply<Decoder, 128>
                                     : multiply<Decoder, 256>,
                  shape, args);
  });
}

}  // namespace treadle::cuda
