#include <algorithm>
#include <climits>

#include "backend/cuda/block_product.cuh"
#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/pipeline.cuh"
#include "backend/cuda/row_norm.cuh"
#include "core/arithmetic.h"

// The matmul of decode steps, which is limited by reading the weights. A pass takes a few tiles through all
// their blocks, and each processor owns a range of passes. Warp w multiplies the blocks w, w + 8 and so on.

namespace treadle::cuda {
namespace {

constexpr int kWarps = kNormWarps;
constexpr int kThreads = (kWarps + 1) * kWarp;
constexpr int kMaxRawRows = 2;
constexpr int kMaxWeighedBytes = 32 << 10;
constexpr int kMaxCopiedBytes = 8 << 10;
/// About what one processor must have on its way to keep memory busy.
constexpr int kWindowBytes = 20 << 10;
constexpr int kBlockRowBytes = kBlockColumns * sizeof(Bf16);

/// Two dense tiles fill a stage, and groups of 32 are too rare to be worth more kernels.
constexpr int max_pass_tiles(int grids) {
  return grids == 1 ? 4 : 2;
}

constexpr bool may_be_deep(int bits, int grids) {
  return bits < 4 && grids == 1;
}

/// The work between two barriers. With two warps to a scheduler, only a long run without a branch keeps it
/// busy.
struct StageShape {
  int tiles;
  int octets;  ///< Of input rows.
  bool dense;
  bool deep = false;  ///< Twice as long, for which narrow codes and one or two rows leave the memory.

  constexpr int warp_blocks() const { return (tiles <= 2 && octets == 1 && !dense ? 2 : 1) * (deep ? 2 : 1); }
  constexpr int blocks() const { return kWarps * warp_blocks(); }
  /// How many stages ahead inputs are fetched, if they do not all fit.
  constexpr int input_stages() const { return tiles > 2 && octets > 1 ? 2 : 3; }
  /// In pairs of sums. The padding sets rows apart in the banks of shared memory.
  constexpr int exchange_pitch() const { return kWarps * tiles * 8 + 2; }
};

struct Header {
  RingBarriers ring;
  float squares[kMaxRawRows][kNormWarps];
};

/// Shared memory holds the header, the warps' sums, inputs as [block][row][swizzled columns], and the
/// weights.
struct Arguments {
  Matmul matmul;
  RawRows raw;
  bool bulk_copies;
  bool resident;  ///< Whether all inputs stay in shared memory.
  int passes;
  int steps;  ///< Stages in a pass.
  int input_stages;
  int input_offset;
  int stages;
  int ring_offset;
  int window;  ///< The most stages that are on their way before the kernel's turn.

  constexpr bool weighs() const { return matmul.input.data == nullptr; }
};

/// What this block works on.
struct Work {
  const Arguments& args;
  uint8_t* shared;
  int first_pass;
  int end_pass;
  int first_row;
  int rows;

  __device__ Work(const Arguments& arguments, uint8_t* memory) : args(arguments), shared(memory) {
    const int share = divide_up<int>(args.passes, gridDim.y);
    first_pass = min(args.passes, share * static_cast<int>(blockIdx.y));
    end_pass = min(args.passes, first_pass + share);
    first_row = blockIdx.x * kFewRows;
    rows = min(kFewRows, args.matmul.epilogue.output.rows - first_row);
  }

  __device__ Header& header() const { return *reinterpret_cast<Header*>(shared); }
};

/// Fills the ring with weights. They do not depend on earlier kernels, so it never waits for those.
template <StageShape kShape>
class Producer {
 public:
  __device__ explicit Producer(const Work& work)
      : work_(work), args_(work.args), weights_(args_.matmul.weights), ring_(work.header().ring) {}

  /// Called by one thread.
  __device__ void run_with_bulk_copies() {
    const uint64_t policy = gridDim.x == 1 ? evict_first() : evict_normally();
    const auto load = [&](Place& place, int stage) {
      ring_.filled[stage].arrive_expecting(kShape.tiles * bytes_at(place));
#pragma unroll
      for (int tile = 0; tile < kShape.tiles; ++tile) {
        copy_bulk(target(stage, tile), source(place, tile), bytes_at(place), ring_.filled[stage], policy);
      }
      advance(place);
    };
    // A burst would fill the memory system's queues, and hold up the running kernel's last steps.
    Place place{work_.first_pass};
    for (int stage = 0; stage < args_.stages && remains(place); ++stage) {
      if (stage >= args_.window) ring_.filled[stage - args_.window].wait(0);
      load(place, stage);
    }
    for (RingCursor cursor; remains(place); cursor.advance(args_.stages)) {
      ring_.drained[cursor.stage].wait(cursor.parity);
      load(place, cursor.stage);
    }
  }

  /// Called by a warp.
  __device__ void run_with_plain_copies() {
    RingCursor cursor;
    for (Place place{work_.first_pass}; remains(place); advance(place), cursor.advance(args_.stages)) {
      ring_.drained[cursor.stage].wait(cursor.parity ^ 1);
#pragma unroll 1
      for (int offset = 16 * lane_index(); offset < bytes_at(place); offset += 16 * kWarp) {
#pragma unroll
        for (int tile = 0; tile < kShape.tiles; ++tile)
          copy_async(target(cursor.stage, tile) + offset, source(place, tile) + offset);
      }
      ring_.filled[cursor.stage].arrive_after_copies();
    }
    commit_copies();
    await_copies<0>();
  }

 private:
  struct Place {
    int pass;
    int block = 0;
  };

  __device__ bool remains(const Place& place) const {
    return place.pass < work_.end_pass;
  }
  __device__ int bytes_at(const Place& place) const {
    return min(kShape.blocks(), weights_.blocks - place.block) * weights_.block_bytes();
  }
  __device__ const uint8_t* source(const Place& place, int tile) const {
    return weights_.block(min(place.pass * kShape.tiles + tile, weights_.tiles - 1), place.block);
  }
  __device__ uint8_t* target(int stage, int tile) const {
    return work_.shared + args_.ring_offset +
           (stage * kShape.tiles + tile) * kShape.blocks() * weights_.block_bytes();
  }
  __device__ void advance(Place& place) const {
    place.block += kShape.blocks();
    if (place.block >= weights_.blocks) place = {place.pass + 1};
  }

  const Work& work_;
  const Arguments& args_;
  const PackedWeights weights_;
  RingBarriers& ring_;
};

/// Brings inputs into shared memory. Except for raw rows, each warp fetches just the blocks that it uses.
template <StageShape kShape>
class InputRing {
 public:
  __device__ explicit InputRing(const Work& work)
      : work_(work),
        args_(work.args),
        data_(work.shared + args_.input_offset),
        block_bytes_(work.rows * kBlockRowBytes),
        warp_(warp_index()) {
    const int lane = lane_index();
#pragma unroll
    for (int octet = 0; octet < kShape.octets; ++octet)
      read_offsets_[octet] = offset(warp_, min(8 * octet + lane % 8, work.rows - 1), lane / 8);
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int row = 4 * i + lane / 8;
      write_offsets_[i] = row < work.rows ? offset(warp_, row, lane % 8) : -1;
    }
    source_ = args_.matmul.input.data +
              static_cast<size_t>(work.first_row + lane / 8) * args_.matmul.input.stride +
              warp_ * kBlockColumns + lane % 8 * 8;
    asm("" : "+l"(source_));  // or the compiler works it out again for each copy
    if (args_.weighs()) {
      prefetch_norm(args_.raw);
      const int end = args_.steps * kShape.blocks() * block_bytes_;
      for (int i = args_.matmul.weights.blocks * block_bytes_ + 16 * threadIdx.x; i < end;
           i += 16 * kNormThreads) {
        *reinterpret_cast<uint4*>(data_ + i) = {};
      }
    }
  }

  __device__ void start() {
    if (kShape.octets == 1 && args_.weighs()) {
      for (int row = 0; row < work_.rows; ++row) {
        weigh_row(args_.raw, row, work_.header().squares[row], [&](int quad, uint2 values) {
          *reinterpret_cast<uint2*>(data_ + offset(quad / 16, row, quad / 2 % 8) + quad % 2 * 8) = values;
        });
      }
      return sync_norm_threads();
    }
    for (int stage = 0; stage < args_.input_stages; ++stage) fetch(stage);
    if (args_.resident) await_copies<0>();
    __syncwarp();
  }

  __device__ void await() const {
    if (!args_.resident) await_copies<kShape.input_stages() - 1>();
    __syncwarp();
  }

  /// Loads the right operands for one of the warp's blocks in the next stage.
  __device__ void load(int block, BlockInput (&words)[kShape.octets]) const {
#pragma unroll
    for (int i = 0; i < kShape.octets * 2; ++i)
      load_matrices(words[i / 2][i % 2],
                    place(stage_, block) + (read_offsets_[i / 2] ^ i % 2 * kBlockRowBytes / 2));
  }

  __device__ void release() {
    if (!args_.resident) fetch(stage_);
    if (++stage_ == args_.input_stages) stage_ = 0;
  }

 private:
  static constexpr int kCopies = 2 * kShape.octets;

  __device__ int offset(int block, int row, int piece) const {
    return block * block_bytes_ + row * kBlockRowBytes + (piece ^ row % 8) * 16;
  }
  __device__ uint8_t* place(int stage, int warp_block) const {
    return data_ + (stage * kShape.blocks() + warp_block * kWarps) * block_bytes_;
  }

  /// Blocks beyond the last become zeros.
  __device__ void fetch(int stage) {
    const uint16_t* source = source_ + next_block_ * kBlockColumns;
#pragma unroll
    for (int warp_block = 0; warp_block < kShape.warp_blocks(); ++warp_block) {
      const bool present = next_block_ + warp_block * kWarps + warp_ < args_.matmul.weights.blocks;
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        if (write_offsets_[i] < 0) continue;
        copy_async(place(stage, warp_block) + write_offsets_[i],
                   source + 4 * i * args_.matmul.input.stride + warp_block * kWarps * kBlockColumns, present);
      }
    }
    commit_copies();
    next_block_ += kShape.blocks();
    if (next_block_ >= args_.matmul.weights.blocks) next_block_ = 0;
  }

  const Work& work_;
  const Arguments& args_;
  uint8_t* data_;
  int block_bytes_;
  int warp_;
  const uint16_t* source_;
  int read_offsets_[kShape.octets];
  int write_offsets_[kCopies];
  int stage_ = 0;
  int next_block_ = 0;
};

/// Adds up the warps' sums for 8 rows in a fixed order, one pair to a thread, and writes them out.
template <StageShape kShape>
__device__ void finish_octet(const Work& work, int pair, int octet, const float (&sums)[kShape.tiles][4],
                             float2 bias, float factor) {
  constexpr int kPairs = kShape.tiles * 8;
  const int rows = work.rows - 8 * octet;
  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  auto* exchange = reinterpret_cast<float2*>(work.shared + sizeof(Header));  // [row][warp][pair]
#pragma unroll
  for (int member = 0; member < 2; ++member) {
    const int row = lane % 4 * 2 + member;
    if (row >= rows) continue;
#pragma unroll
    for (int tile = 0; tile < kShape.tiles; ++tile) {
      exchange[row * kShape.exchange_pitch() + warp * kPairs + tile * 8 + lane / 4] = {
          sums[tile][member], sums[tile][2 + member]};
    }
  }
  sync_norm_threads();
  if (warp < rows && lane < kPairs) {
    float2 total{};
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      const float2 part = exchange[warp * kShape.exchange_pitch() + other * kPairs + lane];
      total = {total.x + part.x, total.y + part.y};
    }
    if (kShape.octets == 1 && work.args.weighs())
      factor = norm_factor(work.args.raw, work.header().squares[warp]);
    finish_pair(work.args.matmul.epilogue, work.first_row + 8 * octet + warp, pair,
                {fmaf(total.x, factor, bias.x), fmaf(total.y, factor, bias.y)});
  }
  sync_norm_threads();
}

/// `blocks` says how many the stage holds. Any others meet zeros, so they only need to be numbers.
template <typename Decoder, StageShape kShape, int kGrids>
__device__ void multiply_stage(const PackedWeights& weights, const uint8_t* stage, int blocks, int warp,
                               InputRing<kShape>& inputs, float (&sums)[kShape.octets][kShape.tiles][4]) {
  inputs.await();
#pragma unroll
  for (int block = 0; block < kShape.warp_blocks(); ++block) {
    BlockInput input[kShape.octets];
    inputs.load(block, input);
    const uint8_t* first = stage + min(block * kWarps + warp, blocks - 1) * weights.block_bytes();
    Decoder decoders[kShape.tiles];
#pragma unroll
    for (int tile = 0; tile < kShape.tiles; ++tile) {
      decoders[tile] =
          Decoder(first + tile * kShape.blocks() * weights.block_bytes(), weights.grids, lane_index());
    }
    multiply_block<kGrids>(decoders, input, sums);
  }
}

template <typename Decoder, StageShape kShape, int kGrids>
__device__ void consume(const Work& work) {
  const Arguments& args = work.args;
  // With the format known at compile time, so are the offsets within a stage.
  const PackedWeights weights{
      .bits = Decoder::kWeightBits, .grids = kGrids, .blocks = args.matmul.weights.blocks};
  RingBarriers& ring = work.header().ring;
  const int warp = warp_index();
  const int stage_bytes = kShape.tiles * kShape.blocks() * weights.block_bytes();
  InputRing<kShape> inputs(work);
  await_earlier_kernels();
  if (work.first_pass == work.end_pass) return;
  float factors[kShape.octets];  // of the rows that this warp finishes
#pragma unroll
  for (int octet = 0; octet < kShape.octets; ++octet) {
    const float* given = args.matmul.input.factors;
    factors[octet] =
        given == nullptr ? 1 : __ldcg(given + work.first_row + min(8 * octet + warp, work.rows - 1));
  }
  inputs.start();

  RingCursor cursor;
  for (int pass = work.first_pass; pass < work.end_pass; ++pass) {
    const int pair = pass * kShape.tiles * 8 + lane_index();
    const float2 bias = pair_bias(args.matmul.epilogue, pair);
    float sums[kShape.octets][kShape.tiles][4] = {};
#pragma unroll 1
    for (int left = weights.blocks; left > 0; left -= kShape.blocks(), cursor.advance(args.stages)) {
      ring.filled[cursor.stage].wait(cursor.parity);
      multiply_stage<Decoder, kShape, kGrids>(
          weights, work.shared + args.ring_offset + cursor.stage * stage_bytes, left, warp, inputs, sums);
      // An arrival alone does not keep the next bulk copy from overtaking reads of the stage.
      if (args.bulk_copies) order_with_async_units();
      __syncwarp();
      if (lane_index() == 0 || !args.bulk_copies) ring.drained[cursor.stage].arrive();
      inputs.release();
    }
#pragma unroll
    for (int octet = 0; octet < kShape.octets; ++octet)
      finish_octet<kShape>(work, pair, octet, sums[octet], bias, factors[octet]);
  }
  await_copies<0>();
}

// The register limit lets two blocks and one of `weigh_rows` share a processor.
template <typename Decoder, int kGrids, int kTiles, int kOctets, bool kDeep>
__global__ void __maxnreg__(kOctets == 1 ? 80 : 88) multiply(const __grid_constant__ Arguments args) {
  constexpr StageShape kShape{kTiles, kOctets, Decoder::kWeightBits == kDenseBits, kDeep};
  extern __shared__ __align__(128) uint8_t shared[];
  admit_next_kernel();
  const Work work(args, shared);
  const int arrivals = args.bulk_copies ? 1 : kWarp;  // from each warp
  work.header().ring.reset(arrivals, kWarps * arrivals);
  if (warp_index() < kWarps) {
    consume<Decoder, kShape, kGrids>(work);
  } else if (!args.bulk_copies) {
    Producer<kShape>(work).run_with_plain_copies();
  } else if (is_elected()) {
    Producer<kShape>(work).run_with_bulk_copies();
  }
}

void lay_out(Arguments& args, const StageShape& shape, int rows, int shared_bytes) {
  const PackedWeights& weights = args.matmul.weights;
  const int stage_bytes = shape.tiles * shape.blocks() * weights.block_bytes();
  const int stage_input_bytes = shape.blocks() * rows * kBlockRowBytes;
  args.passes = divide_up(weights.tiles, shape.tiles);
  args.steps = divide_up(weights.blocks, shape.blocks());
  args.resident = args.weighs() || args.steps <= shape.input_stages() ||
                  args.steps * stage_input_bytes <= kMaxCopiedBytes;
  args.input_stages = args.resident ? args.steps : shape.input_stages();
  args.input_offset =
      round_up<int>(sizeof(Header) + std::min(rows, 8) * shape.exchange_pitch() * sizeof(float2), 128);
  args.ring_offset = args.input_offset + args.input_stages * stage_input_bytes;
  args.stages = std::min(kMaxStages, (shared_bytes - args.ring_offset) / stage_bytes);
  args.window = std::max(1, kWindowBytes / stage_bytes);
}

/// The number of tiles in a pass that gives the busiest processor the least work. Longer passes read the
/// inputs less often, but need more shared memory.
int choose_pass_tiles(Arguments args, StageShape shape, int rows, int shared_bytes, int processors) {
  int best = 1;
  int least_cost = INT_MAX;
  for (shape.tiles = 1; shape.tiles <= max_pass_tiles(args.matmul.weights.grids); ++shape.tiles) {
    lay_out(args, shape, rows, shared_bytes);
    const int cost = divide_up(args.passes, processors) * (4 * shape.tiles + 1);
    if (args.stages >= (shape.tiles <= 2 && rows > 4 ? 2 : 3) && cost < least_cost) {
      best = shape.tiles;
      least_cost = cost;
    }
  }
  return best;
}

template <typename Decoder, int kGrids, int kOctets, bool kDeep = false>
auto kernel_for(int tiles) {
  if constexpr (max_pass_tiles(kGrids) > 2) {
    if (tiles > 2)
      return tiles == 3 ? multiply<Decoder, kGrids, 3, kOctets, kDeep>
                        : multiply<Decoder, kGrids, 4, kOctets, kDeep>;
  }
  return tiles == 1 ? multiply<Decoder, kGrids, 1, kOctets, kDeep>
                    : multiply<Decoder, kGrids, 2, kOctets, kDeep>;
}

template <typename Decoder, int kGrids>
auto kernel_for(const StageShape& shape) {
  if constexpr (may_be_deep(Decoder::kWeightBits, kGrids)) {
    if (shape.deep) return kernel_for<Decoder, kGrids, 1, true>(shape.tiles);
  }
  return shape.octets == 1 ? kernel_for<Decoder, kGrids, 1>(shape.tiles)
                           : kernel_for<Decoder, kGrids, 2>(shape.tiles);
}

}  // namespace

bool can_weigh_in_place(int rows, int columns) {
  return rows <= kMaxRawRows && rows * columns * sizeof(Bf16) <= kMaxWeighedBytes;
}

void multiply_few_rows(Device& device, const Matmul& matmul, const RawRows& raw) {
  const int all_rows = matmul.epilogue.output.rows;
  const int rows = std::min(all_rows, kFewRows);
  // Every decode kernel takes the same share of every processor, even where it has less work. The blocks
  // of the next kernel then land one to a processor too.
  const int shared_bytes = device.overlapping_shared_bytes();
  Arguments args{.matmul = matmul, .raw = raw, .bulk_copies = device.hopper()};
  StageShape shape{.octets = divide_up(rows, 8), .dense = matmul.weights.bits == kDenseBits};
  shape.deep = may_be_deep(matmul.weights.bits, matmul.weights.grids) && rows <= kMaxRawRows;
  shape.tiles = choose_pass_tiles(args, shape, rows, shared_bytes, device.processors());
  lay_out(args, shape, rows, shared_bytes);
  args.matmul.epilogue.ending = choose_ending(matmul.epilogue);

  const Launch launch{dim3(divide_up(all_rows, kFewRows), device.processors()), kThreads, shared_bytes};
  with_decoder_and_grids(matmul.weights, [&](auto decoder, auto grids) {
    device.launch(kernel_for<typename decltype(decoder)::type, grids()>(shape), launch, args);
  });
}

}  // namespace treadle::cuda
