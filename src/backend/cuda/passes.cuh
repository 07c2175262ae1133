#pragma once

#include <algorithm>
#include <climits>

#include "backend/cuda/block_product.cuh"
#include "backend/cuda/pipeline.cuh"
#include "backend/cuda/row_norm.cuh"
#include "core/arithmetic.h"

// What the matmuls of decode steps share. A pass takes a few tiles through all their blocks, and each
// processor owns a range of passes. One warp fills a ring of stages with weights. Of the eight others, warp w
// multiplies the blocks w, w + 8 and so on, and their sums are added up in order.

namespace treadle::cuda {

constexpr int kPassWarps = kNormWarps;
constexpr int kPassThreads = (kPassWarps + 1) * kWarp;

struct Passes {
  int count;
  int steps;  ///< Stages in a pass.
  int stages;
  int stage_bytes;
  int ring_offset;    ///< In shared memory.
  int weight_offset;  ///< In a stage, where they lie as [tile][block].
  int window;         ///< The most stages that are on their way before the kernel's turn.
  bool bulk_copies;

  Passes() = default;
  /// Leaves the memory to be laid out.
  Passes(const Device& device, const PackedWeights& weights, int tiles, int blocks)
      : count(divide_up(weights.tiles, tiles)),
        steps(divide_up(weights.blocks, blocks)),
        stage_bytes(tiles * blocks * weights.block_bytes()),
        weight_offset(0),
        window(std::max(1, kWindowBytes / stage_bytes)),
        bulk_copies(device.hopper()) {}

  /// Gives the ring all the memory from `offset` on.
  void place_ring(const Device& device, int offset) {
    ring_offset = offset;
    stages = std::min(kMaxStages, (device.overlapping_shared_bytes() - offset) / stage_bytes);
  }

 private:
  /// About what one processor must have on its way to keep memory busy.
  static constexpr int kWindowBytes = 20 << 10;
};

/// The number of tiles in a pass that gives the busiest processor the least work. Longer passes read the
/// inputs less often, but need more shared memory.
template <typename Fits>
int choose_pass_tiles(const Device& device, const PackedWeights& weights, int most_tiles, Fits fits) {
  int best = 1;
  int least_cost = INT_MAX;
  for (int tiles = 1; tiles <= most_tiles; ++tiles) {
    const int cost = divide_up(divide_up(weights.tiles, tiles), device.processors()) * (4 * tiles + 1);
    if (cost < least_cost && fits(tiles)) {
      best = tiles;
      least_cost = cost;
    }
  }
  return best;
}

/// A block's passes and its ring, whose stages hold kBlocks blocks of each of kTiles tiles.
template <int kTiles, int kBlocks>
class PassRing {
 public:
  /// Called by the whole block. Shared memory starts with the barriers. If `paired`, neighbouring blocks take
  /// equally many passes, of which the last may lie beyond the matrix.
  __device__ PassRing(const Passes& passes, const PackedWeights& weights, uint8_t* shared,
                      bool paired = false)
      : passes_(passes), weights_(weights), shared_(shared) {
    const int share = divide_up<int>(passes.count, gridDim.y);
    const int leader = static_cast<int>(paired ? blockIdx.y & ~1U : blockIdx.y);
    first_pass_ = share * static_cast<int>(blockIdx.y);
    end_pass_ = first_pass_ + max(0, min(share, passes.count - share * leader));
    const int arrivals = passes.bulk_copies ? 1 : kWarp;  // from each warp
    barriers().reset(arrivals, kPassWarps * arrivals);
  }

  __device__ int first_pass() const { return first_pass_; }
  __device__ int end_pass() const { return end_pass_; }
  __device__ uint8_t* stage(int index) const {
    return shared_ + passes_.ring_offset + index * passes_.stage_bytes;
  }
  /// The stage that a multiplying warp is at.
  __device__ const RingCursor& cursor() const { return cursor_; }

  /// For a block without passes.
  __device__ void idle() const {
    constexpr int kLeastKernelCycles = 1500;
    await_earlier_kernels();
    if (passes_.bulk_copies) hold_place(kLeastKernelCycles);
  }

  /// Called by the last warp. Weights do not depend on earlier kernels, so it never waits for those. It calls
  /// `also(cursor, first block)` whenever it fills a stage; with bulk copies on one thread, and not the first
  /// time. With those, `afterwards` is called in the same way once the weights are on their way.
  template <typename Also, typename Afterwards>
  __device__ void fill(Also also, Afterwards afterwards) const {
    if (!passes_.bulk_copies) {
      fill_with_plain_copies(also);
    } else if (is_elected()) {
      fill_with_bulk_copies(also, afterwards);
    }
  }

  __device__ uint8_t* await_stage() const {
    barriers().filled[cursor_.stage].wait(cursor_.parity);
    return stage(cursor_.stage);
  }

  __device__ void release_stage() {
    // An arrival alone does not keep the next bulk copy from overtaking reads of the stage.
    order_with_async_units();
    __syncwarp();
    if (lane_index() == 0 || !passes_.bulk_copies) barriers().drained[cursor_.stage].arrive();
    cursor_.advance(passes_.stages);
  }

 private:
  struct Place {
    int pass;
    int block = 0;

    __device__ void advance(int blocks) {
      block += kBlocks;
      if (block >= blocks) *this = {pass + 1};
    }
  };

  __device__ RingBarriers& barriers() const { return *reinterpret_cast<RingBarriers*>(shared_); }
  __device__ int bytes_at(const Place& place) const {
    return min(kBlocks, weights_.blocks - place.block) * weights_.block_bytes();
  }
  __device__ const uint8_t* source(const Place& place, int tile) const {
    return weights_.block(min(place.pass * kTiles + tile, weights_.tiles - 1), place.block);
  }
  __device__ uint8_t* target(int index, int tile) const {
    return stage(index) + passes_.weight_offset + tile * kBlocks * weights_.block_bytes();
  }

  template <typename Also, typename Afterwards>
  __device__ void fill_with_bulk_copies(Also also, Afterwards afterwards) const {
    RingBarriers& ring = barriers();
    const uint64_t policy = gridDim.x == 1 ? evict_first() : evict_normally();
    Place place{first_pass_};
    const auto load = [&](int index) {
      ring.filled[index].arrive_expecting(kTiles * bytes_at(place));
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        copy_bulk(target(index, tile), source(place, tile), bytes_at(place), ring.filled[index], policy);
      place.advance(weights_.blocks);
    };
    // A burst would fill the memory system's queues, and hold up the running kernel's last steps.
    for (int index = 0; index < passes_.stages && place.pass < end_pass_; ++index) {
      if (index >= passes_.window) ring.filled[index - passes_.window].wait(0);
      load(index);
    }
    for (RingCursor cursor; place.pass < end_pass_; cursor.advance(passes_.stages)) {
      ring.drained[cursor.stage].wait(cursor.parity);
      const int block = place.block;
      also(cursor, block);
      load(cursor.stage);
      afterwards(cursor, block);
    }
  }

  template <typename Also>
  __device__ void fill_with_plain_copies(Also also) const {
    RingBarriers& ring = barriers();
    RingCursor cursor;
    for (Place place{first_pass_}; place.pass < end_pass_;
         place.advance(weights_.blocks), cursor.advance(passes_.stages)) {
      ring.drained[cursor.stage].wait(cursor.parity ^ 1);
#pragma unroll 1
      for (int offset = 16 * lane_index(); offset < bytes_at(place); offset += 16 * kWarp) {
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile)
          copy_async(target(cursor.stage, tile) + offset, source(place, tile) + offset);
      }
      also(cursor, place.block);
      ring.filled[cursor.stage].arrive_after_copies();
    }
    commit_copies();
    await_copies<0>();
  }

  const Passes& passes_;
  const PackedWeights& weights_;
  uint8_t* shared_;
  int first_pass_;
  int end_pass_;
  RingCursor cursor_;
};

/// Of the warps' pairs of sums, which lie `pitch` apart.
__device__ inline float2 add_up_warps(const float2* sums, int pitch) {
  float2 total{};
#pragma unroll
  for (int warp = 0; warp < kPassWarps; ++warp) {
    const float2 part = sums[warp * pitch];
    total = {total.x + part.x, total.y + part.y};
  }
  return total;
}

}  // namespace treadle::cuda
