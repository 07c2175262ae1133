#include "backend/cuda/block_product.cuh"
#include "backend/cuda/epilogue.cuh"
#include "core/arithmetic.h"

// The matmul of experts that have few rows each, which is limited by reading the weights. A task is one tile
// for one group. A team of warps splits its columns, and each warp streams its share of one task after
// another through a ring of its own in shared memory.

namespace treadle::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kRingBytes = 5760;

struct Shared {
  uint8_t rings[kWarps][kRingBytes];
  float4 sums[kWarps][kWarp];
};

struct Arguments {
  Matmul matmul;
  const int32_t* input_rows;
  bool follows_another;
  int team_shift;   ///< A team has 2 to this power warps.
  int warp_blocks;  ///< Of each tile, for all but the last of them.
  int2 task_step;   ///< From one of a team's tasks to the next, in groups and tiles.
};

/// A warp's place in its team, and its blocks of each tile.
struct Role {
  int team;
  int member;
  int first_block;
  int blocks;

  __device__ Role(const Arguments& args, int warp)
      : team(warp >> args.team_shift),
        member(warp - (team << args.team_shift)),
        first_block(member * args.warp_blocks),
        blocks(min(args.warp_blocks, args.matmul.weights.blocks - first_block)) {}
};

/// Neighbouring tasks go to different processors, so that few still use them all.
struct Task {
  int group;
  int tile;

  __device__ Task(const Arguments& args, int team) {
    const int index = team * gridDim.x + blockIdx.x;
    group = index / args.matmul.weights.tiles;
    tile = index - group * args.matmul.weights.tiles;
  }

  __device__ void advance(const Arguments& args) {
    group += args.task_step.x;
    tile += args.task_step.y;
    if (tile < args.matmul.weights.tiles) return;
    tile -= args.matmul.weights.tiles;
    ++group;
  }

  /// Without rows after the last task.
  __device__ ExpertGroup find(const Arguments& args) const {
    if (group >= args.matmul.grouping.count) return {};
    const int4 words = __ldcg(reinterpret_cast<const int4*>(args.matmul.grouping.groups + group));
    return {words.x, words.y, words.z};
  }
};

template <int kBits, int kGrids>
class WeightRing {
 public:
  static constexpr int kBlockBytes = PackedWeights{.bits = kBits, .grids = kGrids}.block_bytes();
  static constexpr int kStageBlocks = kBits <= 6 ? 2 : 1;

  __device__ WeightRing(const Arguments& args, const Role& role, uint8_t* memory)
      : args_(args), role_(role), task_(args, role.team), memory_(memory) {
    enter_task();
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) refill();
  }

  __device__ const uint8_t* take() const {
    await_copies<kStages - 1>();
    __syncwarp();
    return memory_ + stage_ * kStageBytes;
  }

  __device__ void refill() {
    __syncwarp();
    if (bytes_left_ > 0) {
#pragma unroll
      for (int first = 0; first < kStageBytes; first += 16 * kWarp) {
        const int offset = first + 16 * lane_index();
        if (offset < min(kStageBytes, bytes_left_))
          copy_async(memory_ + stage_ * kStageBytes + offset, source_ + offset);
      }
      source_ += kStageBytes;
      bytes_left_ -= kStageBytes;
      if (bytes_left_ <= 0) {
        task_.advance(args_);
        enter_task();
      }
    }
    commit_copies();
    if (++stage_ == kStages) stage_ = 0;
  }

 private:
  static constexpr int kStageBytes = kStageBlocks * kBlockBytes;
  static constexpr int kStages = kRingBytes / kStageBytes;

  __device__ void enter_task() {
    const PackedWeights& weights = args_.matmul.weights;
    const ExpertGroup group = task_.find(args_);
    source_ = weights.block(group.expert * weights.tiles + task_.tile, role_.first_block);
    bytes_left_ = group.rows > 0 ? role_.blocks * kBlockBytes : 0;
  }

  const Arguments& args_;
  const Role& role_;
  Task task_;
  uint8_t* memory_;
  const uint8_t* source_;
  int bytes_left_;
  int stage_ = 0;
};

/// Multiplies the ring's next kBlocks blocks. Right operands come straight from the lane's row.
template <typename Decoder, int kGrids, int kBlocks, typename Ring>
__device__ void multiply_stage(Ring& ring, const uint32_t* row, float (&sums)[1][1][4]) {
  BlockInput inputs[kBlocks][1];
#pragma unroll
  for (int i = 0; i < kBlocks * kRuns; ++i) inputs[i / kRuns][0][i % kRuns / 4][i % 4] = row[4 * i];
  const uint8_t* stage = ring.take();
#pragma unroll
  for (int i = 0; i < kBlocks; ++i) {
    const Decoder decoders[1] = {Decoder(stage + i * Ring::kBlockBytes, kGrids, lane_index())};
    if constexpr (Decoder::kCanRaise && kGrids == 1) {
      multiply_codes(decoders, inputs[i], sums);
    } else {
      multiply_weights(decoders, inputs[i], sums);
    }
  }
  ring.refill();
}

/// Gives a team's first warp the sums of all, added in their order.
__device__ void gather_team(const Arguments& args, const Role& role, float4 (*exchange)[kWarp],
                            float (&sums)[4]) {
  const auto meet = [&] {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + role.team), "r"(kWarp << args.team_shift) : "memory");
  };
  exchange[0][lane_index()] = {sums[0], sums[1], sums[2], sums[3]};
  meet();
  for (int other = 1; role.member == 0 && other < 1 << args.team_shift; ++other) {
    const float4 part = exchange[other][lane_index()];
    sums[0] += part.x;
    sums[1] += part.y;
    sums[2] += part.z;
    sums[3] += part.w;
  }
  meet();
}

// The register limit leaves room for a block of another matmul and one of a small kernel.
template <typename Decoder, int kGrids>
__global__ void __maxnreg__(56) multiply(const __grid_constant__ Arguments args) {
  using Ring = WeightRing<Decoder::kWeightBits, kGrids>;
  constexpr int kBlockWords = kBlockColumns / 2;
  extern __shared__ __align__(128) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Matmul& matmul = args.matmul;
  const int warp = warp_index();
  const int lane = lane_index();
  const Role role(args, warp);
  Task task(args, role.team);
  // Later kernels start only once the groups are final, so they may fetch their weights during this one.
  if (!args.follows_another) await_earlier_kernels();
  admit_next_kernel();
  ExpertGroup group = task.find(args);
  Ring ring(args, role, shared.rings[warp]);
  await_earlier_kernels();

  for (; group.rows > 0; task.advance(args), group = task.find(args)) {
    const int place = group.first_row + min(lane / 4, group.rows - 1);
    const size_t source = args.input_rows == nullptr ? place : args.input_rows[place];
    const uint32_t* row =
        reinterpret_cast<const uint32_t*>(matmul.input.data + source * matmul.input.stride) +
        role.first_block * kBlockWords + lane % 4;
    for (int block = lane % 4; block < role.blocks; block += 4)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(row + block * kBlockWords));
    float sums[1][1][4] = {};
    int left = role.blocks;
#pragma unroll 1
    for (; left >= Ring::kStageBlocks; left -= Ring::kStageBlocks, row += Ring::kStageBlocks * kBlockWords)
      multiply_stage<Decoder, kGrids, Ring::kStageBlocks>(ring, row, sums);
    if (Ring::kStageBlocks > 1 && left > 0) multiply_stage<Decoder, kGrids, 1>(ring, row, sums);

    float(&own)[4] = sums[0][0];
    if (args.team_shift > 0) gather_team(args, role, shared.sums + warp, own);
    const int pair = task.tile * 8 + lane / 4;
#pragma unroll 1
    for (int index = lane % 4 * 2; role.member == 0 && index < min(lane % 4 * 2 + 2, group.rows); ++index) {
      const float2 bias = pair_bias(matmul.epilogue, pair, group.expert);
      const float2 total = index % 2 == 0 ? float2{own[0], own[2]} : float2{own[1], own[3]};
      finish_pair(matmul.epilogue, group.first_row + index, pair, {total.x + bias.x, total.y + bias.y});
    }
    __syncwarp();
  }
}

}  // namespace

void multiply_small_groups(Device& device, const Matmul& matmul, const int32_t* input_rows,
                           bool follows_another) {
  const PackedWeights& weights = matmul.weights;
  // It depends on the shape alone, as the order of a sum must.
  const int team_shift = weights.blocks >= 24 ? 2 : weights.blocks >= 8 ? 1 : 0;
  const int teams = device.processors() * kWarps >> team_shift;
  const Arguments args{matmul,
                       input_rows,
                       follows_another,
                       team_shift,
                       divide_up(weights.blocks, 1 << team_shift),
                       {teams / weights.tiles, teams % weights.tiles}};
  // Like every decode kernel, it takes the same share of every processor.
  const Launch launch{dim3(device.processors()), kWarps * kWarp, device.overlapping_shared_bytes()};
  with_decoder_and_grids(weights, [&](auto decoder, auto grids) {
    device.launch(multiply<typename decltype(decoder)::type, grids()>, launch, args);
  });
}

}  // namespace treadle::cuda
