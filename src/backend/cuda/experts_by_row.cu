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

enum class Phase : uint8_t { up, down };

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
  int input_bytes;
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
  }

  __device__ int row() const { return row_; }
  __device__ int tasks() const { return tasks_; }
  __device__ int choice(int task) const {
    return kPhase == Phase::up ? (first_ + task) / tiles_ : task % chosen_;
  }
  __device__ int tile(int task) const {
    return kPhase == Phase::up ? (first_ + task) % tiles_ : (first_ + task) / chosen_;
  }

  __device__ uint16_t* inputs() const { return reinterpret_cast<uint16_t*>(&shared_ + 1); }
  __device__ float2* sums(int task, int member) const {
    return reinterpret_cast<float2*>(inputs() + args_.input_bytes / sizeof(Bf16)) +
           ((task << args_.teams.shift) + member) * kTileRows / 2;
  }

  /// Of a task's pair of rows, with their bias.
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

 private:
  const Arguments& args_;
  Shared& shared_;
  int chosen_;
  int tiles_;
  int row_;
  int first_;
  int tasks_;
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

/// Starts to fetch the weights, calls `begin(ring)`, and leaves every task's sums in shared memory.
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
    WeightRing<typename decltype(decoder)::type, grids(), kRingBytes, decltype(next_share)> ring(
        shared.rings[warp], role.blocks, next_share);
    begin(ring);
    for (int task = role.team; task < work.tasks(); task += teams) {
      // All 8 columns of the right operand are the one row.
      const uint16_t* row = work.inputs() + role.first_block * kBlockColumns + lane / 8 * 8 +
                            (kPhase == Phase::up ? 0 : work.choice(task) * args.matmul.input.stride);
      float sums[1][1][4] = {};
      ring.multiply(
          [&](int block, BlockInput& input) {
            load_matrices(input[0], row + block * kBlockColumns);
            load_matrices(input[1], row + block * kBlockColumns + kBlockColumns / 2);
          },
          sums);
      if (lane % 4 == 0) work.sums(task, role.member)[lane / 4] = {sums[0][0][0], sums[0][0][2]};
    }
  });
  __syncthreads();
}

__global__ void __maxnreg__(56) go_up(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Work<Phase::up> work(args, shared);
  if (const int warp = warp_index(); warp < kNormWarps) {
    normalize_row<float>(args.raw, work.row(), shared.exchange, work.inputs(),
                         args.input_bytes / sizeof(Bf16));
  } else if (warp == kNormWarps) {
    route_row(args.router, work.row(), shared, await_earlier_kernels);
  }
  await_earlier_kernels();
  __syncthreads();
  // The next kernel fetches at once. Started any sooner, it would take bandwidth from this one.
  multiply_tasks(args, work, shared, [&](const auto& ring) {
    ring.await_stage();
    admit_next_kernel();
  });
  for (int index = threadIdx.x; index < work.tasks() * kTileRows / 2; index += kThreads) {
    const int task = index / (kTileRows / 2);
    const int choice = work.choice(task);
    const int pair = work.tile(task) * kTileRows / 2 + index % (kTileRows / 2);
    const float2 bias = pair_bias(args.matmul.epilogue, pair, shared.choices[choice].expert);
    finish_pair(args.matmul.epilogue, work.row() * args.router.routing.chosen + choice, pair,
                work.total(task, index % (kTileRows / 2), bias));
  }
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

  const int first_task = threadIdx.x / (kTileRows / 2) * chosen;
  const int pair = work.tile(first_task) * kTileRows / 2 + threadIdx.x % (kTileRows / 2);
  const bool finishes = first_task < work.tasks();
  float sums[2];
  multiply_tasks(args, work, shared, [&](const auto& /*ring*/) {
    await_earlier_kernels();
    if (finishes) start_total(args.total, work.row(), 2 * pair, sums);
    const auto* source =
        reinterpret_cast<const uint4*>(args.matmul.input.data) + work.row() * args.input_bytes / 16;
#pragma unroll 2
    for (int i = threadIdx.x; i < args.input_bytes / 16; i += kThreads)
      reinterpret_cast<uint4*>(work.inputs())[i] = __ldcg(source + i);
    __syncthreads();
  });
  if (!finishes) return;
#pragma unroll 4
  for (int index = 0; index < chosen; ++index) {
    const Choice choice = shared.choices[index];
    const float2 total = work.total(first_task + index, threadIdx.x % (kTileRows / 2),
                                    pair_bias(args.matmul.epilogue, pair, choice.expert));
    const float2 result = __bfloat1622float2(as_pair(pack(total.x, total.y)));
    sums[0] = fmaf(choice.weight, result.x, sums[0]);
    sums[1] = fmaf(choice.weight, result.y, sums[1]);
  }
  store_total(args.total, work.row(), 2 * pair, sums);
}

int input_bytes(const PackedWeights& weights, int rows) {
  return rows * weights.blocks * kBlockColumns * static_cast<int>(sizeof(Bf16));
}

}  // namespace

bool can_run_experts_by_row(const Device& device, const MoeOp& op, const PackedWeights& up,
                            const PackedWeights& down) {
  const int parts = device.processors() / op.input.rows;
  if (parts == 0 || op.routing.experts > kMaxLaneExperts * kWarp || op.up.lora || op.down.lora) return false;
  const auto fits = [&](const PackedWeights& weights, int input_rows, int tasks) {
    const size_t sum_bytes = sizeof(float) * tasks * Teams(weights).size() * kTileRows;
    return sizeof(Shared) + input_bytes(weights, input_rows) + sum_bytes <= device.overlapping_shared_bytes();
  };
  const int chosen = op.routing.chosen;
  const int down_tiles = divide_up(down.tiles, parts);
  return fits(up, 1, divide_up(chosen * up.tiles, parts)) && fits(down, chosen, chosen * down_tiles) &&
         down_tiles * kTileRows / 2 <= kThreads;
}

void run_experts_by_row(Device& device, const RouterInput& router, const RawRows& input, const Matmul& up,
                        const Matmul& down, const ExpertTotal& total) {
  // Like every decode kernel, they take the same share of every processor.
  const Launch launch{dim3(device.processors()), kThreads, device.overlapping_shared_bytes()};
  Arguments args{router, up, Teams(up.weights), input_bytes(up.weights, 1), input, total};
  args.matmul.epilogue.ending = choose_ending(up.epilogue);
  device.launch(go_up, launch, args);
  args = {router, down, Teams(down.weights), input_bytes(down.weights, router.routing.chosen), input, total};
  args.router.record = nullptr;
  device.launch(go_down, launch, args);
}

}  // namespace treadle::cuda
