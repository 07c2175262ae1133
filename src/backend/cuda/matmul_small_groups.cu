#include <algorithm>

#include "backend/cuda/block_product.cuh"
#include "backend/cuda/epilogue.cuh"
#include "core/arithmetic.h"

// The matmul of experts that have few rows each, which is limited by reading the weights. A task is one tile
// for one group. Warps never meet: each streams its tasks through a ring of its own in shared memory.

namespace treadle::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kRingBytes = 12 << 10;

struct Arguments {
  Matmul matmul;
  const int32_t* input_rows;
  bool follows_another;
};

/// A place in a warp's tasks. Neighbouring tasks go to different processors, so that few still use them all.
class Cursor {
 public:
  __device__ explicit Cursor(const Matmul& matmul)
      : matmul_(matmul), task_(warp_index() * gridDim.x + blockIdx.x) {
    enter();
  }

  __device__ bool remains() const { return group.rows > 0; }

  __device__ void next_task() {
    task_ += kWarps * gridDim.x;
    enter();
  }

  ExpertGroup group;
  int tile;

 private:
  __device__ void enter() {
    const int index = task_ / matmul_.weights.tiles;
    tile = task_ - index * matmul_.weights.tiles;
    const int4 words = index < matmul_.grouping.count
                           ? __ldcg(reinterpret_cast<const int4*>(matmul_.grouping.groups + index))
                           : int4{};
    group = {words.x, words.y, words.z};
  }

  const Matmul& matmul_;
  int task_;
};

template <typename Decoder, int kGrids>
class WeightRing {
 public:
  static constexpr int kBlockBytes =
      PackedWeights{.bits = Decoder::kWeightBits, .grids = kGrids}.block_bytes();
  static constexpr int kStageBlocks = Decoder::kWeightBits <= 4 ? 4 : 2;

  __device__ WeightRing(const Matmul& matmul, uint8_t* memory)
      : weights_(matmul.weights), cursor_(matmul), memory_(memory) {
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
    if (cursor_.remains()) {
      const uint8_t* source = weights_.block(cursor_.group.expert * weights_.tiles + cursor_.tile, block_);
      const int bytes = (weights_.blocks - block_) * kBlockBytes;
#pragma unroll
      for (int first = 0; first < kStageBytes; first += 16 * kWarp) {
        const int offset = first + 16 * lane_index();
        if (offset < kStageBytes && offset < bytes)
          copy_async(memory_ + stage_ * kStageBytes + offset, source + offset);
      }
      block_ += kStageBlocks;
      if (block_ >= weights_.blocks) {
        block_ = 0;
        cursor_.next_task();
      }
    }
    commit_copies();
    if (++stage_ == kStages) stage_ = 0;
  }

 private:
  static constexpr int kStageBytes = kStageBlocks * kBlockBytes;
  static constexpr int kStages = kRingBytes / kStageBytes;

  const PackedWeights& weights_;
  Cursor cursor_;
  uint8_t* memory_;
  int block_ = 0;
  int stage_ = 0;
};

/// Loads right operands straight from a row. Blocks beyond the last are zeros.
template <int kBlocks>
__device__ void load_inputs(const uint32_t* row, int first, int blocks, BlockInput (&inputs)[kBlocks][1]) {
#pragma unroll
  for (int i = 0; i < kBlocks * kRuns; ++i)
    inputs[i / kRuns][0][i % kRuns / 4][i % 4] =
        first + i / kRuns < blocks ? row[4 * (first * kRuns + i)] : 0;
}

template <typename Decoder, int kGrids>
__global__ void __maxnreg__(120) multiply(const __grid_constant__ Arguments args) {
  using Ring = WeightRing<Decoder, kGrids>;
  constexpr int kBlocks = Ring::kStageBlocks;
  extern __shared__ __align__(128) uint8_t shared[];
  const Matmul& matmul = args.matmul;
  const int blocks = matmul.weights.blocks;
  const int lane = lane_index();
  // Later kernels start only once the groups are final, so they may fetch their weights during this one.
  if (!args.follows_another) await_earlier_kernels();
  admit_next_kernel();
  Cursor cursor(matmul);
  Ring ring(matmul, shared + warp_index() * kRingBytes);
  await_earlier_kernels();

  for (; cursor.remains(); cursor.next_task()) {
    const ExpertGroup& group = cursor.group;
    const int place = group.first_row + min(lane / 4, group.rows - 1);
    const size_t source = args.input_rows == nullptr ? place : args.input_rows[place];
    const auto* row =
        reinterpret_cast<const uint32_t*>(matmul.input.data + source * matmul.input.stride) + lane % 4;
    const int pair = cursor.tile * 8 + lane / 4;
    const float2 bias = pair_bias(matmul.epilogue, pair, group.expert);
    float sums[1][1][4] = {};
    BlockInput inputs[kBlocks][1];
    load_inputs(row, 0, blocks, inputs);
#pragma unroll 1
    for (int first = 0; first < blocks; first += kBlocks) {
      BlockInput next[kBlocks][1];
      load_inputs(row, first + kBlocks, blocks, next);
      const uint8_t* stage = ring.take();
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) {
        const Decoder decoders[1] = {
            Decoder(stage + min(i, blocks - first - 1) * Ring::kBlockBytes, kGrids, lane)};
        if constexpr (Decoder::kCanRaise && kGrids == 1) {
          multiply_codes(decoders, inputs[i], sums);
        } else {
          multiply_weights(decoders, inputs[i], sums);
        }
      }
      ring.refill();
#pragma unroll
      for (int i = 0; i < kBlocks * kRuns; ++i)
        inputs[i / kRuns][0][i % kRuns / 4][i % 4] = next[i / kRuns][0][i % kRuns / 4][i % 4];
    }
    const float(&own)[4] = sums[0][0];
#pragma unroll 1
    for (int member = lane % 4 * 2; member < min(lane % 4 * 2 + 2, group.rows); ++member) {
      const float2 total = member % 2 == 0 ? float2{own[0], own[2]} : float2{own[1], own[3]};
      finish_pair(matmul.epilogue, group.first_row + member, pair, {total.x + bias.x, total.y + bias.y});
    }
    __syncwarp();
  }
}

}  // namespace

void multiply_small_groups(Device& device, const Matmul& matmul, const int32_t* input_rows,
                           bool follows_another) {
  // Like every decode kernel, it takes the same share of every processor.
  const Launch launch{dim3(device.processors()), kWarps * kWarp, device.overlapping_shared_bytes()};
  with_decoder_and_grids(matmul.weights, [&](auto decoder, auto grids) {
    device.launch(multiply<typename decltype(decoder)::type, grids()>, launch,
                  {matmul, input_rows, follows_another});
  });
}

}  // namespace treadle::cuda
