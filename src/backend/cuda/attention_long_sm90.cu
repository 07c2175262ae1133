#include "backend/cuda/flash.cuh"
#include "backend/cuda/pipeline.cuh"
#include "backend/cuda/wgmma.cuh"

// Flash attention on Hopper. One warpgroup gathers pages, and two take 64 queries each. A step's softmax runs
// while the tensor cores add up the values of the step before.

namespace treadle::cuda {
namespace {

constexpr int kConsumerWarps = 8;
constexpr int kThreads = kConsumerWarps * kWarp + kWarpgroup;
constexpr int kTileQueries = 16 * kConsumerWarps;
constexpr int kStepTokens = 2 * kPageTokens;
/// Keys and values take the stages in turn.
constexpr int kStages = 6;

/// Heads are padded to kDim columns, a multiple of 16, and their memory to whole panels of 64.
template <int kDim>
struct Shared {
  Bf16 stages[kStages][kStepTokens * round_up(kDim, 64)];
  RingBarriers ring;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kStepOctets = kStepTokens / 8;
constexpr int kPanelValues = kStepTokens * 64;

/// A step's tokens as wgmma reads them: in panels of 64 columns.
template <int kDim>
struct Panels {
  static constexpr int kPieces = kDim / 8;

  Bf16* data;

  __device__ Bf16* piece(int row, int index) const {
    return SwizzledRows<64>{data + index / 8 * kPanelValues}.piece(row, index % 8);
  }
};

template <int kDim>
__device__ void produce(const QueryTile& tile, Shared<kDim>& shared) {
  RingCursor cursor;
  for (int first = tile.first_step(); first < tile.end; first = tile.next_step(first, kStepTokens)) {
#pragma unroll 1
    for (int kind = 0; kind < 2; ++kind, cursor.advance(kStages)) {
      shared.ring.drained[cursor.stage].wait(cursor.parity ^ 1);
#pragma unroll 1
      for (int offset = 0; offset < kStepTokens; offset += kPageTokens) {
        copy_tokens<kPageTokens, kWarpgroup>(
            tile.args.op, tile.span, tile.kv_head, static_cast<HeadKind>(kind), first + offset, tile.seen(),
            Panels<kDim>{shared.stages[cursor.stage] + offset * 64}, threadIdx.x % kWarpgroup);
      }
      shared.ring.filled[cursor.stage].arrive_after_copies();
    }
  }
  commit_copies();
  await_copies<0>();
}

template <int kDim>
class Consumer {
 public:
  __device__ Consumer(const QueryTile& tile, Shared<kDim>& shared, int first_query)
      : tile_(tile), shared_(shared), warpgroup_(first_query / 64), softmax_(tile, first_query) {
    const int dim = stored_dim(tile.args.op.kv);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto* source =
          reinterpret_cast<const uint32_t*>(tile.source(first_query + 8 * half + lane_index() / 4));
#pragma unroll
      for (int octet = 0; octet < kDim / 8; ++octet) {
        queries_[octet / 2][octet % 2 * 2 + half] =
            source != nullptr && 8 * octet < dim ? source[4 * octet + lane_index() % 4] : 0;
      }
    }
  }

  __device__ void run() {
    int first = tile_.first_step();
    await_keys();
    start_scores();
    await_products<0>();
    weigh(first);
    await_filled(values_);
    to_fragments(scores_, weights_);
    if (warpgroup_ == 1) pass_turn();
    while ((first = tile_.next_step(first, kStepTokens)) < tile_.end) {
      await_keys();
      await_turn();
      start_scores();
      start_sums();
      pass_turn();
      await_products<1>();
      const float2 factors = weigh(first);
      // This loop also keeps the assembler from waiting for the sums before the softmax.
      await_filled(next(values_));
      finish_sums();
      rescale(sums_, factors);
      to_fragments(scores_, weights_);
    }
    order_with_async_units();
    if (warpgroup_ == 0) await_turn();
    start_sums();
    finish_sums();
    softmax_.write(tile_, sums_);
  }

 private:
  /// The warpgroups take turns to start their products, so that one's softmax runs beside the other's
  /// products.
  __device__ void await_turn() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup_), "n"(kConsumerWarps * kWarp) : "memory");
  }
  __device__ void pass_turn() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - warpgroup_), "n"(kConsumerWarps * kWarp) : "memory");
  }

  __device__ void await_filled(const RingCursor& cursor) {
    shared_.ring.filled[cursor.stage].wait(cursor.parity);
  }

  /// The fence is slow, so it comes before the turn, and covers the last step's values too.
  __device__ void await_keys() {
    await_filled(keys_);
    order_with_async_units();
  }

  __device__ static RingCursor next(RingCursor cursor) {
    cursor.advance(kStages);
    cursor.advance(kStages);
    return cursor;
  }

  __device__ void release(RingCursor& cursor) {
    if (lane_index() == 0) shared_.ring.drained[cursor.stage].arrive();
    cursor = next(cursor);
  }

  __device__ void start_scores() {
    const uint64_t keys = describe_rows(shared_.stages[keys_.stage]);
    pin(queries_);
    pin(scores_);
    begin_products();
    start_product<false, false>(scores_, queries_[0], keys);
#pragma unroll
    for (int step = 1; step < kDim / 16; ++step)
      start_product(scores_, queries_[step], keys + step / 4 * kPanelValues / 8 + step % 4 * 2);
    commit_products();
  }

  __device__ float2 weigh(int first) {
    pin(scores_);
    release(keys_);
    if (!tile_.all_see(first, kStepTokens)) softmax_.mask(tile_.args.op, first, scores_);
    const float2 factors = softmax_.weigh(tile_.args.op.scale * kLog2E, scores_);
    pin(scores_);
    return factors;
  }

  __device__ void start_sums() {
    const uint64_t values = describe_rows(shared_.stages[values_.stage], kPanelValues * sizeof(Bf16));
    pin(weights_);
    pin(sums_);
    begin_products();
#pragma unroll
    for (int step = 0; step < kStepTokens / 16; ++step)
      start_product<true>(sums_, weights_[step], values + step * 16 * 8);
    commit_products();
  }

  __device__ void finish_sums() {
    await_products<0>();
    pin(sums_);
    release(values_);
  }

  const QueryTile& tile_;
  Shared<kDim>& shared_;
  int warpgroup_;
  RunningSoftmax softmax_;
  RingCursor keys_{0};
  RingCursor values_{1};
  uint32_t queries_[kDim / 16][4];
  float scores_[kStepOctets][4] = {};
  uint32_t weights_[kStepOctets / 2][4];
  float sums_[kDim / 8][4] = {};
};

#endif

template <int kDim>
__global__ void __launch_bounds__(kThreads, 1)
    attend([[maybe_unused]] const __grid_constant__ FlashArguments args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) uint8_t memory[];
  auto& shared = *reinterpret_cast<Shared<kDim>*>(memory);
  admit_next_kernel();
  const QueryTile tile(args, kTileQueries);
  shared.ring.reset(kWarpgroup, kConsumerWarps);
  await_earlier_kernels();
  if (tile.count <= 0) return;
  const int warp = warp_index();
  if (warp < kConsumerWarps) {
    take_registers<232>();
    Consumer<kDim>(tile, shared, 16 * warp).run();
  } else {
    give_up_registers<40>();
    produce(tile, shared);
  }
#endif
}

template <int kDim>
void launch(Device& device, const AttentionOp& op, const uint16_t* queries) {
  launch_flash(device, op, queries, attend<kDim>, kTileQueries,
               {.threads = kThreads, .shared_bytes = sizeof(Shared<kDim>)});
}

}  // namespace

void attend_long_spans_sm90(Device& device, const AttentionOp& op, const uint16_t* queries) {
  // Vision towers often have heads of 72 or 80.
  if (op.kv.head_dim <= 64) return launch<64>(device, op, queries);
  if (op.kv.head_dim <= 80) return launch<80>(device, op, queries);
  launch<kMaxHopperHeadDim>(device, op, queries);
}

}  // namespace treadle::cuda
