#include "backend/cuda/lone_row.cuh"
#include "backend/cuda/router.cuh"
#include "backend/cuda/row_norm.cuh"
#include "backend/cuda/weight_ring.cuh"

// The experts of a decode step, in two kernels that are limited by latency. A block serves one row and routes
// it for itself, which is quicker than waiting for another kernel to. Once weights stream, any other read
// queues behind them, so all else that a block needs is in shared memory by then. The arithmetic is that of
// `route`, `multiply_small_groups` and `combine`, to the bit.

namespace treadle::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarp;
constexpr int kRingBytes = 4608;
constexpr int kMaxLaneExperts = 16;
constexpr int kTilePairs = kTileRows / 2;

enum class Phase : uint8_t { up, down };

/// On the way down, it has the inputs of all choices one after another.
template <Phase kPhase>
using Row = LoneRow<1, kPhase == Phase::down>;

/// The inputs follow it, and then the warps' sums as [task][member][row of the tile].
struct alignas(128) Shared {
  uint8_t rings[kWarps][kRingBytes];
  Choice choices[kMaxChosenExperts];
  float exchange[kNormWarps];
};

struct Arguments {
  RouterInput router;
  Matmul matmul;
  Teams teams;
  int input_blocks;
  RawRows raw;        ///< For the way up.
  ExpertTotal total;  ///< For the way down.
};

/// This block's row and tasks. On the way down it has all choices of its tiles, so that it can add them up.
template <Phase kPhase>
class Work {
 public:
  __device__ Work(const Arguments& args, Shared& shared)
      : args_(args), shared_(shared), chosen_(args.router.routing.chosen), tiles_(args.matmul.weights.tiles) {
    const int rows = args.router.logits.rows;
    row_ = blockIdx.x % rows;
    const int part = blockIdx.x / rows;
    const int parts = divide_up<int>(gridDim.x - row_, rows);
    const auto start_of = [&](int index) {
      return kPhase == Phase::up ? chosen_ * tiles_ * index / parts : tiles_ * index / parts * chosen_;
    };
    first_ = start_of(part);
    tasks_ = start_of(part + 1) - first_;
    inverse_ = 1.0F / (kPhase == Phase::up ? tiles_ : chosen_);
  }

  __device__ int row() const { return row_; }
  __device__ int tasks() const { return tasks_; }
  __device__ int choice(int task) const {
    return kPhase == Phase::up ? quotient(task) : first_ + task - quotient(task) * chosen_;
  }
  __device__ int tile(int task) const {
    return kPhase == Phase::up ? first_ + task - quotient(task) * tiles_ : quotient(task);
  }

  __device__ uint8_t* input_memory() const { return reinterpret_cast<uint8_t*>(&shared_ + 1); }
  __device__ Row<kPhase> inputs() const { return {input_memory(), args_.input_blocks}; }
  __device__ float2* sums(int task, int member) const {
    return reinterpret_cast<float2*>(input_memory() + Row<kPhase>::bytes(args_.input_blocks)) +
           ((task << args_.teams.shift) + member) * kTilePairs;
  }

  /// Calls `use(first block)` for the warp's groups of input blocks.
  template <typename Use>
  __device__ void for_groups(Use use) const {
#pragma unroll 1
    for (int first = 8 * warp_index(); first < args_.input_blocks; first += 8 * kInputWarps) use(first);
  }

  template <typename Decoder, int kGrids>
  __device__ void prepare_inputs(std::type_identity<Decoder>, std::integral_constant<int, kGrids>) const {
    for_groups([&](int first) { inputs().template prepare<Decoder, kGrids>(first); });
  }

  /// Calls `use(task, pair of its tile, pair of the matrix, their sums with their bias)` on some thread.
  template <typename Use>
  __device__ void for_totals(Use use) const {
#pragma unroll 1
    for (int task = threadIdx.x / kTilePairs; task < tasks_; task += kThreads / kTilePairs) {
      const int own = threadIdx.x % kTilePairs;
      const int pair = tile(task) * kTilePairs + own;
      use(task, own, pair,
          total(task, own, pair_bias(args_.matmul.epilogue, pair, shared_.choices[choice(task)].expert)));
    }
  }

 private:
  static constexpr int kInputWarps = kPhase == Phase::up ? kNormWarps : kWarps;

  /// A division that is exact for counts up to 2^22, and far quicker than one of integers.
  __device__ int quotient(int task) const {
    return static_cast<int>((first_ + task + 0.5F) * inverse_);
  }

  __device__ float2 total(int task, int pair, float2 bias) const {
    float2 total = sums(task, 0)[pair];
#pragma unroll
    for (int member = 1; member < 4; ++member) {
      if (member >= args_.teams.size()) break;
      const float2 part = sums(task, member)[pair];
      total = {total.x + part.x, total.y + part.y};
    }
    return {total.x + bias.x, total.y + bias.y};
  }

  const Arguments& args_;
  Shared& shared_;
  int chosen_;
  int tiles_;
  int row_;
  int first_;
  int tasks_;
  float inverse_;
};

/// Called by a warp, with the function that makes the logits final.
template <typename Await>
__device__ void route_row(const RouterInput& input, int row, Shared& shared, Await await) {
  const auto run = [&](auto router) { shared.choices[lane_index()] = router.run(row, await); };
  const int experts = input.routing.experts;
  if (experts <= 4 * kWarp) return run(Router<4>(input));
  if (experts <= 8 * kWarp) return run(Router<8>(input));
  run(Router<kMaxLaneExperts>(input));
}

/// Starts to fetch the weights, calls `begin(ring, decoder, grids)`, and leaves every task's sums
/// in shared memory.
template <Phase kPhase, typename Begin>
__device__ void multiply_tasks(const Arguments& args, const Work<kPhase>& work, Shared& shared, Begin begin) {
  const PackedWeights& weights = args.matmul.weights;
  const int warp = warp_index();
  const int lane = lane_index();
  const Role role(args.teams, weights, warp);
  const int teams = kWarps >> args.teams.shift;
  auto next_share = [&, task = role.team - teams]() mutable -> const uint8_t* {
    task += teams;
    if (task >= work.tasks()) return nullptr;
    return weights.block(shared.choices[work.choice(task)].expert * weights.tiles + work.tile(task),
                         role.first_block);
  };
  with_decoder_and_grids(weights, [&](auto decoder, auto grids) {
    using Decoder = typename decltype(decoder)::type;
    constexpr int kGrids = grids();
    constexpr float kUnit = kSumUnit<Decoder, kGrids>;
    WeightRing<Decoder, kGrids, kRingBytes, decltype(next_share)> ring(shared.rings[warp], role.blocks,
                                                                       next_share);
    begin(ring, decoder, grids);
    const Row<kPhase> row = work.inputs();
    for (int task = role.team; task < work.tasks(); task += teams) {
      const int first_block =
          role.first_block + (kPhase == Phase::up ? 0 : work.choice(task) * weights.blocks);
      float sums[1][1][4] = {};
      ring.visit([&](int block) { return row.load(first_block + block); },
                 [&](const uint8_t* block, const auto& input) {
                   Row<kPhase>::template multiply<Decoder, kGrids, 1>(block, 0, input, sums);
                 });
      if (lane % 4 == 0)
        work.sums(task, role.member)[lane / 4] = {sums[0][0][0] * kUnit, sums[0][0][2] * kUnit};
    }
  });
  __syncthreads();
}

__global__ void __maxnreg__(56) go_up(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Work<Phase::up> work(args, shared);
  if (const int warp = warp_index(); warp < kNormWarps) {
    normalize_row<float>(args.raw, work.row(), shared.exchange,
                         reinterpret_cast<uint16_t*>(work.input_memory()), args.input_blocks * kBlockColumns);
    sync_norm_threads();
    with_decoder_and_grids(args.matmul.weights, [&](auto... format) { work.prepare_inputs(format...); });
  } else if (warp == kNormWarps) {
    route_row(args.router, work.row(), shared, await_earlier_kernels);
  }
  await_earlier_kernels();
  __syncthreads();
  // The next kernel fetches at once. Started any sooner, it would take bandwidth from this one.
  multiply_tasks(args, work, shared, [&](const auto& ring, auto... /*format*/) {
    ring.await_stage();
    admit_next_kernel();
  });
  work.for_totals([&](int task, int, int pair, float2 total) {
    finish_pair(args.matmul.epilogue, work.row() * args.router.routing.chosen + work.choice(task), pair,
                total);
  });
}

/// In the end a thread adds up two columns, in the order of the choices.
__global__ void __maxnreg__(64) go_down(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  admit_next_kernel();
  const Work<Phase::down> work(args, shared);
  const int chosen = args.router.routing.chosen;
  // The kernel before this one saw the final logits before it let this one start.
  if (warp_index() == 0) route_row(args.router, work.row(), shared, [] {});
  __syncthreads();

  const int first_task = threadIdx.x / kTilePairs * chosen;
  const int pair = work.tile(first_task) * kTilePairs + threadIdx.x % kTilePairs;
  const bool finishes = first_task < work.tasks();
  float sums[2];
  multiply_tasks(args, work, shared, [&](const auto& /*ring*/, auto... format) {
    await_earlier_kernels();
    work.for_groups(
        [&](int first) { work.inputs().fetch(first, args.matmul.input.row(work.row() * chosen)); });
    commit_copies();
    if (finishes) start_total(args.total, work.row(), 2 * pair, sums);
    await_copies<0>();
    __syncwarp();
    work.prepare_inputs(format...);
    __syncthreads();
  });
  work.for_totals([&](int task, int own, int, float2 total) {
    work.sums(task, 0)[own] = __bfloat1622float2(as_pair(pack(total.x, total.y)));
  });
  __syncthreads();
  if (!finishes) return;
#pragma unroll 8
  for (int index = 0; index < chosen; ++index) {
    const float2 result = work.sums(first_task + index, 0)[threadIdx.x % kTilePairs];
    sums[0] = fmaf(shared.choices[index].weight, result.x, sums[0]);
    sums[1] = fmaf(shared.choices[index].weight, result.y, sums[1]);
  }
  store_total(args.total, work.row(), 2 * pair, sums);
}

}  // namespace

bool can_run_experts_by_row(const Device& device, const MoeOp& op, const PackedWeights& up,
                            const PackedWeights& down) {
  const int parts = device.processors() / op.input.rows;
  if (parts == 0 || op.routing.experts > kMaxLaneExperts * kWarp || op.up.lora || op.down.lora) return false;
  const auto fits = [&](const PackedWeights& weights, int input_rows, int tasks) {
    const size_t sum_bytes = sizeof(float) * tasks * Teams(weights).size() * kTileRows;
    return sizeof(Shared) + LoneRow<1>::bytes(input_rows * weights.blocks) + sum_bytes <=
           device.overlapping_shared_bytes();
  };
  const int chosen = op.routing.chosen;
  const int down_tiles = divide_up(down.tiles, parts);
  return fits(up, 1, divide_up(chosen * up.tiles, parts)) && fits(down, chosen, chosen * down_tiles) &&
         down_tiles * kTilePairs <= kThreads;
}

void run_experts_by_row(Device& device, const RouterInput& router, const RawRows& input, const Matmul& up,
                        const Matmul& down, const ExpertTotal& total) {
  // Like every decode kernel, they take the same share of every processor.
  const Launch launch{dim3(device.processors()), kThreads, device.overlapping_shared_bytes()};
  Arguments args{router, up, Teams(up.weights), up.weights.blocks, input, total};
  args.matmul.epilogue.ending = choose_ending(up.epilogue);
  device.launch(go_up, launch, args);
  args = {router, down, Teams(down.weights), router.routing.chosen * down.weights.blocks, input, total};
  args.router.record = nullptr;
  device.launch(go_down, launch, args);
}

}  // namespace treadle::cuda
