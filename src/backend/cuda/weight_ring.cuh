#pragma once

#include "backend/cuda/block_product.cuh"
#include "core/arithmetic.h"

// What the matmuls of experts with few rows share. A task is one tile of one expert. A team of warps splits
// its columns, and each warp streams its share of one task after another through a ring of its own.

namespace treadle::cuda {

/// How a tile's blocks are split. It depends on the shape alone, as the order of a sum must.
struct Teams {
  int shift;        ///< A team has 2 to this power warps.
  int warp_blocks;  ///< For all but the last of them.

  explicit Teams(const PackedWeights& weights)
      : shift(weights.blocks >= 24  ? 2
              : weights.blocks >= 8 ? 1
                                    : 0),
        warp_blocks(divide_up(weights.blocks, size())) {}

  constexpr int size() const { return 1 << shift; }
};

/// A warp's place in its team, and its blocks of each tile.
struct Role {
  int team;
  int member;
  int first_block;
  int blocks;

  __device__ Role(const Teams& teams, const PackedWeights& weights, int warp)
      : team(warp >> teams.shift),
        member(warp - (team << teams.shift)),
        first_block(member * teams.warp_blocks),
        blocks(min(teams.warp_blocks, weights.blocks - first_block)) {}
};

/// `next_share()` gives the first of the warp's blocks in its next task, or null after the last.
template <typename Decoder, int kGrids, int kBytes, typename NextShare>
class WeightRing {
 public:
  __device__ WeightRing(uint8_t* memory, int share_blocks, NextShare next_share)
      : memory_(memory), share_blocks_(share_blocks), next_share_(next_share) {
    enter_task();
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) refill();
  }

  __device__ void await_stage() const {
    await_copies<kStages - 1>();
    __syncwarp();
  }

  /// Goes through the next task's share. `load(block)` fetches what `use(block's weights, that)` needs.
  template <typename Load, typename Use>
  __device__ void visit(Load load, Use use) {
    int block = 0;
#pragma unroll 1
    for (; block + kStageBlocks <= share_blocks_; block += kStageBlocks)
      visit_stage<kStageBlocks>(block, load, use);
    if (kStageBlocks > 1 && block < share_blocks_) visit_stage<1>(block, load, use);
  }

 private:
  static constexpr int kBlockBytes =
      PackedWeights{.bits = Decoder::kWeightBits, .grids = kGrids}.block_bytes();
  static constexpr int kStageBlocks = Decoder::kWeightBits <= 6 ? 2 : 1;
  static constexpr int kStageBytes = kStageBlocks * kBlockBytes;
  static constexpr int kStages = kBytes / kStageBytes;

  template <int kBlocks, typename Load, typename Use>
  __device__ void visit_stage(int first_block, Load load, Use use) {
    decltype(load(0)) inputs[kBlocks];
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) inputs[i] = load(first_block + i);
    await_stage();
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) use(memory_ + stage_ * kStageBytes + i * kBlockBytes, inputs[i]);
    refill();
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
      if (bytes_left_ <= 0) enter_task();
    }
    commit_copies();
    if (++stage_ == kStages) stage_ = 0;
  }

  __device__ void enter_task() {
    source_ = next_share_();
    bytes_left_ = source_ != nullptr ? share_blocks_ * kBlockBytes : 0;
  }

  uint8_t* memory_;
  int share_blocks_;
  NextShare next_share_;
  const uint8_t* source_;
  int bytes_left_;
  int stage_ = 0;
};

}  // namespace treadle::cuda
