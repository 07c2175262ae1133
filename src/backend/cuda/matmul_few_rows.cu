#include <algorithm>

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/pipeline.cuh"
#include "backend/cuda/row_norm.cuh"
#include "backend/cuda/weight_decoder.cuh"
#include "core/arithmetic.h"

// The matmul of decode steps, which is limited by reading the weights. Each processor owns a range of tiles
// and takes them in passes of a few. A stage holds 8 blocks of each of a pass's tiles, one for each warp.

namespace treadle::cuda {
namespace {

constexpr int kWarps = kNormWarps;
constexpr int kThreads = (kWarps + 1) * kWarp;
constexpr int kMaxPassTiles = 4;
constexpr int kMaxRawRows = 8;
/// Sets rows apart in the banks of shared memory.
constexpr int kRowPadding = 16;
constexpr int kBlockInputBytes = kBlockColumns * sizeof(Bf16);
constexpr int kStageRowBytes = kWarps * kBlockInputBytes + kRowPadding;

struct Header {
  RingBarriers ring;
  float squares[kMaxRawRows][kNormWarps];
};

struct Arguments {
  Matmul matmul;
  RawRows raw;
  bool bulk_copies;
  int pass_tiles;
  int stages;
  int prefetched_stages;
  // The layout of shared memory after the header: the warps' sums, weighed raw rows, and the ring.
  int sums_pitch;
  int raw_offset;
  int ring_offset;
  int stage_input_offset;
  int stage_bytes;

  constexpr bool weighs() const { return matmul.input.data == nullptr; }
  constexpr int raw_row_bytes() const { return matmul.weights.blocks * kBlockInputBytes + kRowPadding; }
};

/// What this block works on.
struct Work {
  const Arguments& args;
  uint8_t* shared;
  int first_tile;
  int end_tile;
  int first_row;
  int rows;

  __device__ Work(const Arguments& arguments, uint8_t* memory) : args(arguments), shared(memory) {
    const unsigned tiles = args.matmul.weights.tiles;
    first_tile = tiles * blockIdx.y / gridDim.y;
    end_tile = tiles * (blockIdx.y + 1) / gridDim.y;
    first_row = blockIdx.x * kFewRows;
    rows = min(kFewRows, args.matmul.epilogue.output.rows - first_row);
  }

  __device__ Header& header() const { return *reinterpret_cast<Header*>(shared); }
  __device__ uint8_t* stage(int index) const { return shared + args.ring_offset + index * args.stage_bytes; }
  __device__ int tiles_from(int tile) const { return min(args.pass_tiles, end_tile - tile); }
};

/// Walks through the contents of successive stages.
struct Place {
  int tile;
  int block = 0;

  __device__ int blocks(const Work& work) const {
    return min(kWarps, work.args.matmul.weights.blocks - block);
  }
  __device__ void advance(const Work& work) {
    block += kWarps;
    if (block < work.args.matmul.weights.blocks) return;
    block = 0;
    tile += work.args.pass_tiles;
  }
};

class Producer {
 public:
  __device__ explicit Producer(const Work& work)
      : work_(work), args_(work.args), weights_(work.args.matmul.weights), ring_(work.header().ring) {}

  __device__ void run() {
    // Weights do not depend on earlier kernels, so the ring fills while those finish.
    Place ahead{work_.first_tile};
    for (int stage = 0; stage < args_.stages && remains(ahead); ++stage, ahead.advance(work_)) {
      load_weights(ahead, stage);
      if (args_.weighs()) seal(stage);
    }
    for (int i = 0; i < args_.prefetched_stages; ++i) prefetch(ahead);
    if (!args_.weighs()) await_earlier_kernels();

    RingCursor cursor;
    int count = 0;
    for (Place place{work_.first_tile}; remains(place); place.advance(work_), cursor.advance(args_.stages)) {
      if (count++ >= args_.stages) {
        ring_.drained[cursor.stage].wait(cursor.parity ^ 1);
        load_weights(place, cursor.stage);
        if (args_.prefetched_stages > 0) prefetch(ahead);
      } else if (args_.weighs()) {
        continue;
      }
      if (!args_.weighs()) load_inputs(place, cursor.stage);
      seal(cursor.stage);
    }
    if (!args_.bulk_copies) asm volatile("cp.async.wait_all;" ::: "memory");
  }

 private:
  __device__ bool remains(const Place& place) const { return place.tile < work_.end_tile; }

  __device__ void copy_rows(uint8_t* target, int target_pitch, const uint8_t* source, size_t source_pitch,
                            int rows, int bytes, int stage, uint64_t policy) {
    const int lane = lane_index();
    if (args_.bulk_copies) {
      if (lane < rows) {
        copy_bulk(target + lane * target_pitch, source + lane * source_pitch, bytes, ring_.filled[stage],
                  policy);
      }
      return;
    }
    for (int row = 0; row < rows; ++row, target += target_pitch, source += source_pitch) {
      for (int offset = 16 * lane; offset < bytes; offset += 16 * kWarp)
        copy_async(target + offset, source + offset);
    }
  }

  __device__ void load_weights(const Place& place, int stage) {
    copy_rows(work_.stage(stage), kWarps * weights_.block_bytes(), weights_.block(place.tile, place.block),
              weights_.tile_bytes(), work_.tiles_from(place.tile),
              place.blocks(work_) * weights_.block_bytes(), stage,
              gridDim.x == 1 ? evict_first() : evict_normally());
  }

  __device__ void load_inputs(const Place& place, int stage) {
    const ReadyRows& input = args_.matmul.input;
    const size_t pitch = input.stride * sizeof(Bf16);
    copy_rows(
        work_.stage(stage) + args_.stage_input_offset, kStageRowBytes,
        reinterpret_cast<uint8_t*>(input.data) + work_.first_row * pitch + place.block * kBlockInputBytes,
        pitch, work_.rows, place.blocks(work_) * kBlockInputBytes, stage, evict_normally());
  }

  __device__ void seal(int stage) {
    if (!args_.bulk_copies) return ring_.filled[stage].arrive_after_copies();
    __syncwarp();
    if (lane_index() == 0) ring_.filled[stage].arrive();
  }

  /// Brings a stage that has no room in the ring yet into the L2 cache.
  __device__ void prefetch(Place& place) {
    if (!remains(place)) return;
    if (lane_index() < work_.tiles_from(place.tile)) {
      prefetch_bulk(weights_.block(place.tile + lane_index(), place.block),
                    place.blocks(work_) * weights_.block_bytes());
    }
    place.advance(work_);
  }

  const Work& work_;
  const Arguments& args_;
  const PackedWeights& weights_;
  RingBarriers& ring_;
};

__device__ void sync_consumers() {
  asm volatile("bar.sync 1, %0;" ::"n"(kWarps * kWarp) : "memory");
}

/// Adds a warp's block of each tile, times 8 * kOctets rows of input, to `sums`.
template <typename Decoder, int kOctets>
__device__ void multiply_blocks(const PackedWeights& weights, const uint8_t* blocks, int tiles,
                                const uint8_t* inputs, const int (&input_offsets)[kOctets],
                                float (&sums)[kOctets][kMaxPassTiles][4]) {
  const int pitch = kWarps * weights.block_bytes();
  Decoder next(blocks, weights.grids, lane_index());
  uint32_t input[kOctets][2][4];
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
    load_matrices(input[octet][0], inputs + input_offsets[octet]);
    load_matrices(input[octet][1], inputs + input_offsets[octet] + kBlockInputBytes / 2);
  }
#pragma unroll
  for (int tile = 0; tile < kMaxPassTiles; ++tile) {
    if (tile >= tiles) break;
    const Decoder decoder = next;
    if (tile + 1 < kMaxPassTiles)
      next = Decoder(blocks + min(tile + 1, tiles - 1) * pitch, weights.grids, lane_index());
#pragma unroll
    for (int step = 0; step < kBlockSteps; ++step) {
      uint32_t fragment[4];
      decoder.decode(step, fragment);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const uint32_t* words = input[octet][step / 2] + step % 2 * 2;
        multiply_add(sums[octet][tile], fragment, words[0], words[1]);
      }
    }
  }
}

/// Adds up the warps' sums for 8 rows in a fixed order, one pair to a thread, and writes them out.
__device__ void finish_octet(const Work& work, int first_tile, int octet,
                             const float (&sums)[kMaxPassTiles][4], float factor) {
  const Arguments& args = work.args;
  const int rows = min(8, work.rows - 8 * octet);
  const int tiles = work.tiles_from(first_tile);
  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  auto* exchange = reinterpret_cast<float2*>(work.shared + sizeof(Header));  // [row][warp][pair]
  const int warp_pitch = args.pass_tiles * 8;
#pragma unroll
  for (int tile = 0; tile < kMaxPassTiles; ++tile) {
#pragma unroll
    for (int member = 0; member < 2; ++member) {
      const int row = lane % 4 * 2 + member;
      if (tile < tiles && row < rows) {
        exchange[row * args.sums_pitch + warp * warp_pitch + tile * 8 + lane / 4] = {sums[tile][member],
                                                                                     sums[tile][2 + member]};
      }
    }
  }
  const int pair = first_tile * 8 + lane;
  const float2 bias = pair_bias(args.matmul.epilogue, pair);
  sync_consumers();
  if (warp < rows && lane < tiles * 8) {
    float2 total{};
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      const float2 part = exchange[warp * args.sums_pitch + other * warp_pitch + lane];
      total = {total.x + part.x, total.y + part.y};
    }
    finish_pair(args.matmul.epilogue, work.first_row + 8 * octet + warp, pair,
                {fmaf(total.x, factor, bias.x), fmaf(total.y, factor, bias.y)});
  }
  sync_consumers();
}

template <typename Decoder, int kOctets>
__device__ void consume(const Work& work) {
  const Arguments& args = work.args;
  const PackedWeights& weights = args.matmul.weights;
  Header& header = work.header();
  const int warp = warp_index();
  const int lane = lane_index();
  const int row_bytes = args.weighs() ? args.raw_row_bytes() : kStageRowBytes;
  int input_offsets[kOctets];
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
    input_offsets[octet] =
        min(8 * octet + lane % 8, work.rows - 1) * row_bytes + warp * kBlockInputBytes + lane / 8 * 16;
  }

  if (args.weighs()) prefetch_norm(args.raw);
  await_earlier_kernels();
  if (work.first_tile == work.end_tile) return;
  float factors[kOctets];  // of the rows that this warp finishes
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
    const float* given = args.matmul.input.factors;
    factors[octet] =
        given == nullptr ? 1 : __ldcg(given + work.first_row + min(8 * octet + warp, work.rows - 1));
  }
  if (kOctets == 1 && args.weighs()) {
    for (int row = 0; row < work.rows; ++row) {
      weigh_row(args.raw, row, work.shared + args.raw_offset + row * row_bytes, header.squares[row]);
    }
    sync_consumers();
    factors[0] = norm_factor(args.raw, header.squares[min(warp, work.rows - 1)]);
  }

  RingCursor cursor;
  for (int tile = work.first_tile; tile < work.end_tile; tile += args.pass_tiles) {
    float sums[kOctets][kMaxPassTiles][4] = {};
    const int tiles = work.tiles_from(tile);
    for (int block = 0; block < weights.blocks; block += kWarps, cursor.advance(args.stages)) {
      const uint8_t* stage = work.stage(cursor.stage);
      const uint8_t* inputs = args.weighs() ? work.shared + args.raw_offset + block * kBlockInputBytes
                                            : stage + args.stage_input_offset;
      header.ring.filled[cursor.stage].wait(cursor.parity);
      if (block + warp < weights.blocks) {
        multiply_blocks<Decoder>(weights, stage + warp * weights.block_bytes(), tiles, inputs, input_offsets,
                                 sums);
      }
      __syncwarp();
      if (lane == 0) header.ring.drained[cursor.stage].arrive();
    }
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      finish_octet(work, tile, octet, sums[octet], factors[octet]);
  }
}

template <typename Decoder, int kOctets>
__global__ void __maxnreg__(80) multiply(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint8_t shared[];
  admit_next_kernel();
  const Work work(args, shared);
  work.header().ring.reset(args.bulk_copies ? 1 : kWarp, kWarps);
  if (warp_index() == kWarps) {
    Producer(work).run();
  } else {
    consume<Decoder, kOctets>(work);
  }
}

void lay_out(Arguments& args, int rows, int pass_tiles, int shared_bytes) {
  args.pass_tiles = pass_tiles;
  args.sums_pitch = kWarps * pass_tiles * 8 + 2;
  args.raw_offset = static_cast<int>(sizeof(Header) + std::min(rows, 8) * args.sums_pitch * sizeof(float2));
  args.ring_offset = round_up(args.raw_offset + (args.weighs() ? rows * args.raw_row_bytes() : 0), 128);
  args.stage_input_offset = pass_tiles * kWarps * args.matmul.weights.block_bytes();
  args.stage_bytes = round_up(args.stage_input_offset + (args.weighs() ? 0 : rows * kStageRowBytes), 128);
  args.stages = std::min(kMaxStages, (shared_bytes - args.ring_offset) / args.stage_bytes);
}

}  // namespace

bool can_weigh_in_place(int rows, int columns) {
  return rows <= 2 && rows * columns * sizeof(Bf16) <= 32 << 10;
}

void multiply_few_rows(Device& device, const Matmul& matmul, const RawRows& raw) {
  const int all_rows = matmul.epilogue.output.rows;
  const int rows = std::min(all_rows, kFewRows);
  // Every decode kernel takes the same share of every processor, even where it has less work. The blocks
  // of the next kernel then land one to a processor too.
  const int shared_bytes = device.overlapping_shared_bytes();
  const int tiles = divide_up(matmul.weights.tiles, device.processors());
  Arguments args{.matmul = matmul, .raw = raw, .bulk_copies = device.hopper()};
  for (int most = kMaxPassTiles; most > 0; --most) {
    lay_out(args, rows, divide_up(tiles, divide_up(tiles, most)), shared_bytes);
    if (args.stages >= 3) break;
  }
  if (device.hopper() && all_rows <= kFewRows) args.prefetched_stages = (0 << 10) / args.stage_input_offset;

  const Launch shape{dim3(divide_up(all_rows, kFewRows), device.processors()), kThreads, shared_bytes};
  with_decoder(matmul.weights, [&](auto decoder) {
    using Decoder = typename decltype(decoder)::type;
    device.launch(rows <= 8 ? multiply<Decoder, 1> : multiply<Decoder, 2>, shape, args);
  });
}

}  // namespace treadle::cuda
