#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/weight_ring.cuh"

// The matmul of experts that have few rows each, which is limited by reading the weights. A task serves one
// group of rows.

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
  Teams teams;
  int2 task_step;  ///< From one of a team's tasks to the next, in groups and tiles.
};

struct Operands {
  BlockInput inputs[1];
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

/// Gives a team's first warp the sums of all, added in their order.
__device__ void gather_team(const Arguments& args, const Role& role, float4 (*exchange)[kWarp],
                            float (&sums)[4]) {
  const auto meet = [&] {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + role.team), "r"(kWarp * args.teams.size()) : "memory");
  };
  exchange[0][lane_index()] = {sums[0], sums[1], sums[2], sums[3]};
  meet();
  for (int other = 1; role.member == 0 && other < args.teams.size(); ++other) {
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
  constexpr int kBlockWords = kBlockColumns / 2;
  extern __shared__ __align__(128) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Matmul& matmul = args.matmul;
  const int warp = warp_index();
  const int lane = lane_index();
  const Role role(args.teams, matmul.weights, warp);
  Task task(args, role.team);
  // Later kernels start only once the groups are final, so they may fetch their weights during this one.
  if (!args.follows_another) await_earlier_kernels();
  admit_next_kernel();
  ExpertGroup group = task.find(args);
  auto next_share = [&, ahead = task]() mutable -> const uint8_t* {
    const ExpertGroup found = ahead.find(args);
    const int tile = found.expert * matmul.weights.tiles + ahead.tile;
    ahead.advance(args);
    return found.rows > 0 ? matmul.weights.block(tile, role.first_block) : nullptr;
  };
  WeightRing<Decoder, kGrids, kRingBytes, decltype(next_share)> ring(shared.rings[warp], role.blocks,
                                                                     next_share);
  await_earlier_kernels();

  for (; group.rows > 0; task.advance(args), group = task.find(args)) {
    const int place = group.first_row + min(lane / 4, group.rows - 1);
    const size_t source = args.input_rows == nullptr ? place : args.input_rows[place];
    const uint32_t* row =
        reinterpret_cast<const uint32_t*>(matmul.input.data + source * matmul.input.stride) +
        role.first_block * kBlockWords + lane % 4;
    for (int block = lane % 4; block < role.blocks; block += 4) prefetch_near(row + block * kBlockWords);
    float sums[1][1][4] = {};
    // Right operands come straight from the lane's row.
    ring.visit(
        [&](int block) {
          Operands operands;
#pragma unroll
          for (int run = 0; run < kRuns; ++run)
            operands.inputs[0][run / 4][run % 4] = row[block * kBlockWords + 4 * run];
          return operands;
        },
        [&](const uint8_t* weights, Operands& operands) {
          const Decoder decoders[1] = {Decoder(weights, kGrids, lane)};
          multiply_block<kGrids>(decoders, operands.inputs, sums);
        });

    float(&own)[4] = sums[0][0];
#pragma unroll
    for (float& sum : own) sum = __fmul_rn(sum, kSumUnit<Decoder, kGrids>);
    if (args.teams.shift > 0) gather_team(args, role, shared.sums + warp, own);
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
  const Teams teams(weights);
  const int count = device.processors() * kWarps / teams.size();
  const Arguments args{
      matmul, input_rows, follows_another, teams, {count / weights.tiles, count % weights.tiles}};
  // Like every decode kernel, it takes the same share of every processor.
  const Launch launch{dim3(device.processors()), kWarps * kWarp, device.overlapping_shared_bytes()};
  with_decoder_and_grids(weights, [&](auto decoder, auto grids) {
    device.launch(multiply<typename decltype(decoder)::type, grids()>, launch, args);
  });
}

}  // namespace treadle::cuda
