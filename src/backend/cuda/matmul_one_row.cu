#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/lone_row.cuh"
#include "backend/cuda/passes.cuh"

// The matmul of one stream's step, for affine codes. It is limited as much by instructions as by reading the
// weights, so it does nothing for a block that it can do once for the row.

namespace treadle::cuda {
namespace {

constexpr int kMaxTiles = 4;

template <int kLines>
using Row = LoneRow<kPassWarps, true, kLines>;

/// Each warp's blocks in a stage. With two warps to a scheduler, only a long run without a branch keeps it
/// busy.
constexpr int warp_blocks(int tiles, int bits) {
  return (tiles <= 2 ? 2 : 1) * (bits < 4 ? 2 : 1);
}

/// The warps' sums follow it, and then the row and the ring.
struct alignas(128) Header {
  RingBarriers ring;
  float squares[kNormWarps];
};

/// Of [warp][pair]. Passes take two such in turn.
constexpr int sum_pairs(int tiles) {
  return kPassWarps * tiles * 8;
}
constexpr int lone_row_offset(int tiles) {
  return sizeof(Header) + 2 * sum_pairs(tiles) * sizeof(float2);
}

struct Arguments {
  Matmul matmul;
  RawRows raw;
  Passes passes;

  constexpr bool weighs() const { return matmul.input.data == nullptr; }
};

/// Where a pass ends within a stage, the rest of it meets zeros, and so only needs to be numbers.
__device__ void clear_ring(const Passes& passes, uint8_t* shared) {
  auto* ring = reinterpret_cast<uint4*>(shared + passes.ring_offset);
  for (int i = threadIdx.x; i < passes.stages * passes.stage_bytes / 16; i += kPassThreads) ring[i] = {};
  order_with_async_units();
}

/// Except for a raw row, each warp fetches just the blocks that it uses.
template <typename Decoder, int kLines>
__device__ void load_row(const Arguments& args, Header& header, const Row<kLines>& row, int warp) {
  const auto for_each_group = [&](auto visit) {
#pragma unroll 1
    for (int first = 0; first < args.matmul.weights.blocks; first += 8 * kPassWarps) {
#pragma unroll
      for (int line = 0; line < kLines; ++line) visit(line, first + warp);
    }
  };
  if (args.weighs()) {
    weigh_row<kLines == 2>(args.raw, 0, header.squares, [&](unsigned quad, float4 values) {
#pragma unroll
      for (int line = 0; line < kLines; ++line)
        reinterpret_cast<uint2*>(row.line(line).piece(quad / 16, quad / 2 % 8))[quad % 2] =
            line_values(values, line);
    });
    sync_norm_threads();
  } else {
    await_earlier_kernels();
    for_each_group([&](int line, int block) { row.line(line).fetch(block, args.matmul.input.line(line)); });
    commit_copies();
    await_copies<0>();
    __syncwarp();
  }
  for_each_group([&](int line, int block) { row.line(line).template prepare<Decoder, 1>(block); });
  __syncwarp();
}

template <typename Decoder, int kTiles, int kWarpBlocks, int kLines>
__device__ void consume(const Arguments& args, Header& header,
                        PassRing<kTiles, kPassWarps * kWarpBlocks>& ring) {
  constexpr int kBlocks = kPassWarps * kWarpBlocks;
  constexpr int kBlockBytes = PackedWeights{.bits = Decoder::kWeightBits, .grids = 1}.block_bytes();
  constexpr float kUnit = kSumUnit<Decoder, 1>;
  const int blocks = args.matmul.weights.blocks;
  const int warp = warp_index();
  const int lane = lane_index();
  const Row<kLines> row(reinterpret_cast<uint8_t*>(&header) + lone_row_offset(kTiles), blocks);
  load_row<Decoder>(args, header, row, warp);
  const float* given = args.matmul.input.factors;
  const float factor = args.weighs()      ? norm_factor<kLines == 2>(args.raw, header.squares)
                       : given == nullptr ? 1
                                          : __ldcg(given);

  for (int pass = ring.first_pass(); pass < ring.end_pass(); ++pass) {
    const int pair = pass * kTiles * 8 + lane;
    const float2 bias = pair_bias(args.matmul.epilogue, pair);
    float sums[1][1][4] = {};
#pragma unroll 1
    for (int first = 0; first < blocks; first += kBlocks) {
      auto input = row.load(first + warp);
      const uint8_t* weights = ring.await_stage() + warp * kBlockBytes;
#pragma unroll
      for (int i = 0; i < kWarpBlocks; ++i) {
        if (i > 0) input = row.load(first + i * kPassWarps + warp);
        Row<kLines>::template multiply<Decoder, 1, kTiles>(weights + i * kPassWarps * kBlockBytes,
                                                           kBlocks * kBlockBytes, input, sums);
      }
      ring.release_stage();
    }
    if constexpr (kLines > 1) join_split_row(sums[0][0]);
    float2* exchange = reinterpret_cast<float2*>(&header + 1) + pass % 2 * sum_pairs(kTiles);
    if (lane % 4 < kTiles)
      exchange[(warp * kTiles + lane % 4) * 8 + lane / 4] = {sums[0][0][0] * kUnit, sums[0][0][2] * kUnit};
    sync_norm_threads();
    if (warp == pass % kPassWarps && lane < kTiles * 8) {
      const float2 total = add_up_warps(exchange + lane, kTiles * 8);
      finish_pair(args.matmul.epilogue, 0, pair,
                  {fmaf(total.x, factor, bias.x), fmaf(total.y, factor, bias.y)});
    }
    __syncwarp();
  }
}

template <typename Decoder, int kTiles, int kLines>
__global__ void __maxnreg__(80) multiply(const __grid_constant__ Arguments args) {
  constexpr int kWarpBlocks = warp_blocks(kTiles, Decoder::kWeightBits);
  extern __shared__ __align__(128) uint8_t shared[];
  admit_next_kernel();
  if (args.matmul.weights.blocks % (kPassWarps * kWarpBlocks) != 0) clear_ring(args.passes, shared);
  PassRing<kTiles, kPassWarps * kWarpBlocks> ring(args.passes, args.matmul.weights, shared);
  if (ring.first_pass() == ring.end_pass()) return ring.idle();
  if (warp_index() == kPassWarps) {
    const auto nothing = [](const RingCursor&, int) {};
    return ring.fill(nothing, nothing);
  }
  consume<Decoder, kTiles, kWarpBlocks, kLines>(args, *reinterpret_cast<Header*>(shared), ring);
}

template <typename Decoder, int kLines>
constexpr std::array kKernels{multiply<Decoder, 1, kLines>, multiply<Decoder, 2, kLines>,
                              multiply<Decoder, 3, kLines>, multiply<Decoder, 4, kLines>};

}  // namespace

bool suits_one_row(const Device& device, const Matmul& matmul) {
  // A longer row would leave the ring too little shared memory.
  const int most_blocks = !matmul.input.split ? 256 : device.hopper() ? 192 : 128;
  const PackedWeights& weights = matmul.weights;
  return matmul.epilogue.output.rows == 1 && !weights.float_codes && weights.grids == 1 &&
         weights.blocks <= most_blocks;
}

void multiply_one_row(Device& device, const Matmul& matmul, const RawRows& raw) {
  const PackedWeights& weights = matmul.weights;
  const bool split = matmul.input.split;
  const int row_bytes = split ? Row<2>::bytes(weights.blocks) : Row<1>::bytes(weights.blocks);
  const auto lay_out = [&](int tiles) {
    Passes passes(device, weights, tiles, kPassWarps * warp_blocks(tiles, weights.bits));
    passes.place_ring(device, lone_row_offset(tiles) + row_bytes);
    return passes;
  };
  const int tiles =
      choose_pass_tiles(device, weights, kMaxTiles, [&](int count) { return lay_out(count).stages >= 3; });
  Arguments args{matmul, raw, lay_out(tiles)};
  args.matmul.epilogue.ending = choose_ending(matmul.epilogue);

  const Launch launch{dim3(1, device.processors()), kPassThreads, device.overlapping_shared_bytes()};
  with_decoder(weights, [&](auto decoder) {
    using Decoder = typename decltype(decoder)::type;
    if constexpr (Decoder::kHasBareCodes)
      device.launch((split ? kKernels<Decoder, 2> : kKernels<Decoder, 1>)[tiles - 1], launch, args);
  });
}

}  // namespace treadle::cuda
