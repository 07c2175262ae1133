#include "backend/cuda/cluster.cuh"
#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/passes.cuh"
#include "backend/cuda/tensor_map.cuh"

// The matmul of decode steps with up to 16 lines. A stage holds its blocks' inputs before their weights,
// unless the rows are raw, and the last stage of a pass is where the warps then exchange their sums.
//
// Every pass reads all the inputs, which with many rows outweigh its weights and saturate the L2 cache. So
// neighbouring blocks form pairs, and take turns to fetch a stage's inputs for both.

namespace treadle::cuda {
namespace {

constexpr int kMaxRawLines = 2;
constexpr int kLeastPairedLines = 4;  // With fewer, waiting for the partner costs more than it saves.
constexpr int kSwizzleBytes = 1024;

/// As [block][line][columns].
using Inputs = SwizzledRows<kBlockColumns>;

/// Two dense tiles fill a stage, and groups of 32 are too rare to be worth more kernels.
constexpr int max_pass_tiles(int grids) {
  return grids == 1 ? 4 : 2;
}

/// The work between two barriers. With two warps to a scheduler, only a long run without a branch keeps it
/// busy.
struct StageShape {
  int tiles;
  int octets;  ///< Of input lines.
  bool dense;
  /// Whether blocks may pair and rows be split. Kernels that do neither are kept apart: the mere checks cost
  /// a small model's single row 6%.
  bool general = false;

  constexpr int warp_blocks() const { return tiles <= 2 && octets == 1 && !dense ? 2 : 1; }
  constexpr int blocks() const { return kPassWarps * warp_blocks(); }
  constexpr int input_bytes(int lines) const { return blocks() * lines * kBlockColumns * sizeof(Bf16); }
  /// In pairs of sums. The padding sets lines apart in the banks of shared memory.
  constexpr int exchange_pitch() const { return kPassWarps * tiles * 8 + 2; }
};

/// Raw rows follow it, and then the ring.
struct alignas(kSwizzleBytes) Header {
  RingBarriers ring;
  Barrier inputs_arrived[kMaxStages];
  Barrier partner_ready[kMaxStages];  ///< For the stages whose inputs this block fetches.
  float squares[kMaxRawLines][kNormWarps];
  alignas(16) float factors[kFewRows];  ///< Of the rows' norms, for which the main loop has no registers.
};

struct Arguments {
  CUtensorMap input_map;
  Matmul matmul;
  RawRows raw;
  Passes passes;
  int lines;  ///< That a block has room for: all kFewRows if there are two octets.
  bool paired;

  constexpr bool weighs() const { return matmul.input.data == nullptr; }
  constexpr bool maps_inputs() const { return passes.bulk_copies && !weighs(); }
};

/// What a thread does. Inputs beyond the last line or block are zeros.
template <typename Decoder, int kGrids, StageShape kShape>
class Worker {
 public:
  __device__ Worker(const Arguments& args, uint8_t* shared)
      : args_(args),
        header_(*reinterpret_cast<Header*>(shared)),
        ring_(args.passes, args.matmul.weights, shared, kShape.general && args.paired),
        warp_(warp_index()),
        first_line_(blockIdx.x * kFewRows),
        lines_(min(kFewRows, (args.matmul.epilogue.output.rows << split()) - first_line_)) {}

  __device__ void run() {
    if (ring_.first_pass() == ring_.end_pass()) return ring_.idle();
    if (paired()) sync_cluster();  // The partner's barriers are then ready.
    warp_ < kPassWarps ? consume() : produce();
    // Neither may end while a copy that it started is on its way to the other.
    if (paired()) meet_cluster();
  }

 private:
  static constexpr int kTiles = kShape.tiles;
  static constexpr int kOctets = kShape.octets;
  static constexpr int kBlocks = kShape.blocks();
  static constexpr int kBlockBytes =
      PackedWeights{.bits = Decoder::kWeightBits, .grids = kGrids}.block_bytes();
  static constexpr int kPairs = kTiles * 8;

  using Sums = float[kOctets][kTiles][4];

  __device__ bool weighs() const { return kOctets == 1 && args_.weighs(); }
  /// Two octets leave no register for a number that is not known here.
  __device__ int room_lines() const { return kOctets == 1 ? args_.lines : kFewRows; }
  __device__ uint8_t* raw_inputs() const { return reinterpret_cast<uint8_t*>(&header_ + 1); }
  __device__ Bf16* piece(uint8_t* inputs, int block, int line, int index) const {
    return Inputs{reinterpret_cast<Bf16*>(inputs)}.piece(block * args_.lines + line, index);
  }

  __device__ bool split() const { return kShape.general && args_.matmul.input.split; }
  __device__ int first_row() const { return first_line_ >> split(); }
  __device__ int rows() const { return lines_ >> split(); }

  __device__ bool paired() const { return kShape.general && args_.paired; }
  __device__ int fetcher_of(int stage) const { return stage % 2; }
  __device__ bool fetches_for_pair(int stage) const {
    return paired() && fetcher_of(stage) == blockIdx.y % 2;
  }

  __device__ void produce() const {
    const auto before_weights = [&](const RingCursor& cursor, int block) {
      if (args_.maps_inputs()) {
        expect_inputs(cursor.stage, block);
        if (paired() && !fetches_for_pair(cursor.stage))
          header_.partner_ready[cursor.stage].arrive_in(fetcher_of(cursor.stage));
      } else if (!args_.weighs()) {
        fetch_plainly(cursor.stage, block);
      }
    };
    const auto after_weights = [&](const RingCursor& cursor, int block) {
      if (!fetches_for_pair(cursor.stage)) return;
      header_.partner_ready[cursor.stage].wait(cursor.parity);
      fetch_for_pair(cursor.stage, block);
    };
    ring_.fill(before_weights, after_weights);
    __syncwarp();
  }

  /// Called by one thread, as is the next. A block without a partner also fetches them.
  __device__ void expect_inputs(int stage, int first_block) const {
    Barrier& barrier = header_.inputs_arrived[stage];
    barrier.arrive_expecting(kShape.input_bytes(args_.lines));
    if (!paired())
      copy_box(ring_.stage(stage), args_.input_map, first_line_, first_block, barrier, evict_normally());
  }

  __device__ void fetch_for_pair(int stage, int first_block) const {
    copy_box_to_pair(ring_.stage(stage), args_.input_map, first_line_, first_block,
                     header_.inputs_arrived[stage]);
  }

  /// Called by a warp.
  __device__ void fetch_plainly(int stage, int first_block) const {
    const int lane = lane_index();
#pragma unroll 1
    for (int line = 0; line < lines_; ++line) {
      const uint16_t* source =
          args_.matmul.input.line(first_line_ + line) + first_block * kBlockColumns + 8 * lane;
#pragma unroll
      for (int block = 0; block < kBlocks; block += 4) {
        copy_async(piece(ring_.stage(stage), block + lane / 8, line, lane % 8),
                   source + block * kBlockColumns,
                   first_block + block + lane / 8 < args_.matmul.weights.blocks);
      }
    }
  }

  __device__ void weigh_raw_rows() const {
    auto* pieces = reinterpret_cast<uint4*>(raw_inputs());
    const int block_pieces = args_.lines * Inputs::kPieces;
    const int end = args_.passes.steps * kBlocks * block_pieces;
    for (int i = args_.matmul.weights.blocks * block_pieces + threadIdx.x; i < end; i += kNormThreads)
      pieces[i] = {};
    for (int row = 0; row < rows(); ++row) {
      weigh_row<kShape.general>(args_.raw, row, header_.squares[row], [&](unsigned quad, float4 values) {
        const auto store = [&](int line, uint2 bits) {
          reinterpret_cast<uint2*>(piece(raw_inputs(), quad / 16, line, quad / 2 % 8))[quad % 2] = bits;
        };
        store(row << split(), line_values(values, 0));
        if (split()) store(2 * row + 1, line_values(values, 1));
      });
    }
    sync_norm_threads();
  }

  /// Waits for earlier kernels.
  __device__ void start_inputs() const {
    if (weighs()) return weigh_raw_rows();
    if (!args_.maps_inputs() || warp_ != 0) return await_earlier_kernels();
    prefetch_map(args_.input_map);
    const int stages = min(args_.passes.stages, (ring_.end_pass() - ring_.first_pass()) * args_.passes.steps);
    await_earlier_kernels();
    if (is_elected()) {
#pragma unroll 1
      for (int stage = 0, block = 0; stage < stages; ++stage) {
        expect_inputs(stage, block);
        if (fetches_for_pair(stage)) fetch_for_pair(stage, block);
        block = block + kBlocks < args_.matmul.weights.blocks ? block + kBlocks : 0;
      }
    }
    __syncwarp();
  }

  /// They are there once the copies have been awaited and the warps have met.
  __device__ void note_factors() const {
    const int row = threadIdx.x;
    const float* given = args_.matmul.input.factors;
    if (row < rows() && given == nullptr)
      header_.factors[row] = weighs() ? norm_factor<kShape.general>(args_.raw, header_.squares[row]) : 1;
    if (row < rows() && given != nullptr && row % 4 == 0)
      copy_async(&header_.factors[row], given + first_row() + row);
    commit_copies();
  }

  __device__ void consume() {
    const int blocks = args_.matmul.weights.blocks;
    const int lane = lane_index();
    const int line = warp_ * room_lines() + min(lane % 8, room_lines() - 1);
    // Of the lane's first line, for the first half of the warp's first block.
    int offset = (line * Inputs::kPieces + (lane / 8 ^ line % 8)) * 16;
    asm("" : "+r"(offset));  // or the compiler works it out again for each stage
    start_inputs();
    note_factors();

    for (int pass = ring_.first_pass(); pass < ring_.end_pass(); ++pass) {
      const int pair = pass * kPairs + lane;
      // Fetched early where registers allow. Even without a bias that brings in the epilogue's constants.
      float2 bias = kOctets == 1 ? pair_bias(args_.matmul.epilogue, pair) : float2{};
      Sums sums = {};
#pragma unroll 1
      for (int first = 0;; first += kBlocks) {
        multiply_stage(first, offset, sums);
        if (first + kBlocks >= blocks) break;
        ring_.release_stage();
      }
      if (kOctets > 1) bias = pair_bias(args_.matmul.epilogue, pair);
      await_copies<0>();
      if (split()) join_lines(sums);
      float2 totals[kOctets];
      exchange(sums, totals);
      ring_.release_stage();
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        if (8 * octet + warp_ >= rows() || lane >= kPairs) break;
        const float factor = header_.factors[8 * octet + warp_];
        finish_pair(args_.matmul.epilogue, first_row() + 8 * octet + warp_, pair,
                    {fmaf(totals[octet].x, factor, bias.x), fmaf(totals[octet].y, factor, bias.y)});
      }
      __syncwarp();
    }
  }

  __device__ void multiply_stage(int first_block, int offset, Sums& sums) const {
    const uint8_t* stage = ring_.await_stage();
    if (args_.maps_inputs()) header_.inputs_arrived[ring_.cursor().stage].wait(ring_.cursor().parity);
    constexpr int kLineBytes = kBlockColumns * sizeof(Bf16);
    const int block_bytes = room_lines() * kLineBytes;
    const uint8_t* inputs = weighs() ? raw_inputs() + first_block * block_bytes : stage;
#pragma unroll
    for (int block = 0; block < kBlocks; block += kPassWarps) {
      BlockInput input[kOctets];
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i)
        load_matrices(input[i / 2][i % 2],
                      inputs + block * block_bytes + i / 2 * 8 * kLineBytes + (offset ^ i % 2 * 64));
      // Blocks beyond the last meet zeros, so they only need to be numbers.
      const uint8_t* weights =
          stage + args_.passes.weight_offset +
          min(block + warp_, args_.matmul.weights.blocks - 1 - first_block) * kBlockBytes;
      Decoder decoders[kTiles];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        decoders[tile] = Decoder(weights + tile * kBlocks * kBlockBytes, kGrids, lane_index());
      multiply_block<kGrids>(decoders, input, sums);
    }
  }

  __device__ static void join_lines(Sums& sums) {
#pragma unroll
    for (int i = 0; i < kOctets * kTiles; ++i) join_split_row(sums[i / kTiles][i % kTiles]);
  }

  /// Gives warp w the totals of rows w and w + 8, a pair to a lane.
  __device__ void exchange(const Sums& sums, float2 (&totals)[kOctets]) const {
    constexpr float kUnit = kSumUnit<Decoder, kGrids>;
    const int lane = lane_index();
    auto* parts = reinterpret_cast<float2*>(ring_.stage(ring_.cursor().stage));  // [line][warp][pair]
    sync_norm_threads();
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      const int line = i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (line >= lines_) continue;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const float(&own)[4] = sums[i / 2][tile];
        parts[line * kShape.exchange_pitch() + warp_ * kPairs + tile * 8 + lane / 4] = {
            own[i % 2] * kUnit, own[2 + i % 2] * kUnit};
      }
    }
    sync_norm_threads();
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int row = 8 * octet + warp_;
      totals[octet] = row < rows() && lane < kPairs
                          ? add_up_warps(parts + (row << split()) * kShape.exchange_pitch() + lane, kPairs)
                          : float2{};
    }
  }

  const Arguments& args_;
  Header& header_;
  PassRing<kTiles, kBlocks> ring_;
  int warp_;
  int first_line_;
  int lines_;
};

// The register limit lets two blocks and one of `weigh_rows` share a processor.
template <typename Decoder, int kGrids, int kTiles, int kOctets, bool kGeneral>
__global__ void __maxnreg__(kOctets == 1 ? 80 : 88) multiply(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  admit_next_kernel();
  if (auto& header = *reinterpret_cast<Header*>(shared); threadIdx.x < kMaxStages) {
    header.inputs_arrived[threadIdx.x].reset(1);
    if (kGeneral) header.partner_ready[threadIdx.x].reset(1);
  }
  constexpr StageShape kShape{kTiles, kOctets, Decoder::kWeightBits == kDenseBits, kGeneral};
  Worker<Decoder, kGrids, kShape>(args, shared).run();
}

Passes lay_out(const Device& device, const Arguments& args, const StageShape& shape) {
  Passes passes(device, args.matmul.weights, shape.tiles, shape.blocks());
  const int input_bytes = shape.input_bytes(args.lines);
  const int exchange_bytes = args.lines * shape.exchange_pitch() * sizeof(float2);
  passes.weight_offset = args.weighs() ? 0 : input_bytes;
  passes.stage_bytes =
      round_up(std::max(passes.weight_offset + passes.stage_bytes, exchange_bytes), kSwizzleBytes);
  passes.place_ring(device, sizeof(Header) + (args.weighs() ? passes.steps * input_bytes : 0));
  return passes;
}

template <typename Decoder, int kGrids, int kOctets, bool kGeneral>
auto kernel_for(int tiles) {
  if constexpr (max_pass_tiles(kGrids) > 2) {
    if (tiles > 2)
      return tiles == 3 ? multiply<Decoder, kGrids, 3, kOctets, kGeneral>
                        : multiply<Decoder, kGrids, 4, kOctets, kGeneral>;
  }
  return tiles == 1 ? multiply<Decoder, kGrids, 1, kOctets, kGeneral>
                    : multiply<Decoder, kGrids, 2, kOctets, kGeneral>;
}

}  // namespace

bool can_weigh_in_place(const Device& device, int lines, int columns) {
  const size_t most_bytes = device.hopper() ? 48 << 10 : 32 << 10;
  return lines <= kMaxRawLines && lines * columns * sizeof(Bf16) <= most_bytes;
}

void multiply_few_rows(Device& device, const Matmul& matmul, const RawRows& raw) {
  const PackedWeights& weights = matmul.weights;
  if (suits_one_row(device, matmul)) return multiply_one_row(device, matmul, raw);

  const int all_lines = matmul.lines();
  Arguments args{.matmul = matmul, .raw = raw, .lines = all_lines > 8 ? kFewRows : all_lines};
  args.matmul.epilogue.ending = choose_ending(matmul.epilogue);
  StageShape shape{.octets = divide_up(args.lines, 8), .dense = weights.bits == kDenseBits};
  shape.tiles = choose_pass_tiles(device, weights, max_pass_tiles(weights.grids), [&](int tiles) {
    return lay_out(device, args, {tiles, shape.octets, shape.dense}).stages >=
           (tiles <= 2 && args.lines > 4 ? 2 : 3);
  });
  args.passes = lay_out(device, args, shape);
  args.paired = args.maps_inputs() && args.lines >= kLeastPairedLines && device.processors() % 2 == 0;
  if (args.maps_inputs()) args.input_map = map_inputs(matmul, args.lines, shape.blocks());

  // Every decode kernel takes the same share of every processor, even where it has less work.
  const Launch launch{.grid = dim3(divide_up(all_lines, kFewRows), device.processors()),
                      .threads = kPassThreads,
                      .shared_bytes = device.overlapping_shared_bytes(),
                      .cluster = args.paired ? 2 : 1};
  const bool general = args.paired || matmul.input.split;
  with_decoder_and_grids(weights, [&](auto decoder, auto grids) {
    using Decoder = typename decltype(decoder)::type;
    device.launch(shape.octets == 2 ? kernel_for<Decoder, grids(), 2, true>(shape.tiles)
                  : general         ? kernel_for<Decoder, grids(), 1, true>(shape.tiles)
                                    : kernel_for<Decoder, grids(), 1, false>(shape.tiles),
                  launch, args);
  });
}

}  // namespace treadle::cuda
