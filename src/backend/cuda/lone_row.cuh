#pragma once

#include "backend/cuda/block_product.cuh"
#include "core/arithmetic.h"

// One row of inputs in shared memory. What `multiply_block` does to a block's inputs for each few tiles is
// done here once, for eight blocks at a time, and the sums come out the same to the bit.

namespace treadle::cuda {

constexpr int kBlockRowBytes = kBlockColumns * sizeof(Bf16);

/// A warp looks after a group of 8 blocks, which are kStride apart. A split row has two lines, which are
/// filled and prepared one by one, and then multiplied together as the even and the odd columns.
template <int kStride, bool kSwizzled = true, int kLines = 1>
class LoneRow {
 public:
  /// For a row of so many blocks, in whole groups.
  static constexpr int room(int blocks) { return round_up(blocks, 8 * kStride); }
  static constexpr int bytes(int blocks) { return kLines * line_bytes(blocks); }

  __device__ LoneRow(uint8_t* memory, int blocks)
      : data_(memory),
        totals_(reinterpret_cast<float*>(memory + room(blocks) * kBlockRowBytes)),
        blocks_(blocks) {}

  __device__ LoneRow<kStride, kSwizzled> line(int index) const {
    return {data_ + index * line_bytes(blocks_), blocks_};
  }

  /// Where 8 columns go before `prepare`.
  __device__ uint8_t* piece(unsigned block, unsigned index) const {
    return data_ + block * kBlockRowBytes + (index ^ (kSwizzled ? block / kStride % 8 : 0)) * 16;
  }

  /// Starts to copy a group from a row in global memory.
  __device__ void fetch(int first_block, const uint16_t* row) const {
    const int lane = lane_index();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int block = first_block + (4 * half + lane / 8) * kStride;
      if (block < blocks_) copy_async(piece(block, lane % 8), row + block * kBlockColumns + lane % 8 * 8);
    }
  }

  /// Takes a group's blocks as the 8 rows of a right operand. Those beyond the last become zeros.
  template <typename Decoder, int kGrids>
  __device__ void prepare(int first_block) const {
    const int lane = lane_index();
    const int block = first_block + lane / 4 * kStride;
    BlockInput input;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      load_matrices(input[half], piece(first_block + lane % 8 * kStride, 4 * half + lane / 8));
#pragma unroll
      for (uint32_t& word : input[half]) word = block < blocks_ ? word : 0;
    }
    if constexpr (kTakesBareCodes<Decoder, kGrids>) {
      float totals[4] = {};
      add_up_inputs(input, totals);
      lift_inputs<Decoder>(input);
      if (lane < 8)
        totals_[first_block + (lane % 4 * 2 + lane / 4) * kStride] = lane < 4 ? totals[0] : totals[1];
    }
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half)
      *operand(block, half) = {input[half][0], input[half][1], input[half][2], input[half][3]};
  }

  struct Block {
    BlockInput inputs[1];  ///< The 8 columns of the operand repeat the row's lines.
    float totals[kLines];
  };

  __device__ Block load(int index) const {
    const int own_line = lane_index() / 4 % kLines * line_bytes(blocks_) / int{sizeof(uint4)};
    const uint4 low = operand(index, 0)[own_line];
    const uint4 high = operand(index, 1)[own_line];
    Block block{{{{low.x, low.y, low.z, low.w}, {high.x, high.y, high.z, high.w}}}};
#pragma unroll
    for (int i = 0; i < kLines; ++i)
      block.totals[i] = totals_[i * line_bytes(blocks_) / int{sizeof(float)} + index];
    return block;
  }

  /// Adds the products with a block of each of kTiles tiles, which lie `pitch` bytes apart. Every column has
  /// the same ones, so the lanes of a quad share out the tiles. A lane's sums are of tile `quad` or else the
  /// last: the first and the third, and the other two for a second line.
  template <typename Decoder, int kGrids, int kTiles>
  __device__ static void multiply(const uint8_t* weights, int pitch, const Block& block,
                                  float (&sums)[1][1][4]) {
    const int lane = lane_index();
    if constexpr (kTakesBareCodes<Decoder, kGrids>) {
      const int own_tile = min(lane % 4, kTiles - 1);
      float2 own[kLines] = {};
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        float products[1][4] = {};
        multiply_bare_codes(Decoder(weights + tile * pitch, kGrids, lane), block.inputs, products);
#pragma unroll
        for (int i = 0; i < kLines; ++i) {
          if (tile == 0 || tile == own_tile) own[i] = {products[0][i], products[0][2 + i]};
        }
      }
      const Decoder decoder(weights + own_tile * pitch, kGrids, lane);
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        add_on_grid(sums[0][0][i], decoder.grid(0), own[i].x, block.totals[i]);
        add_on_grid(sums[0][0][2 + i], decoder.grid(1), own[i].y, block.totals[i]);
      }
    } else {
      static_assert(kTiles == 1);
      const Decoder decoders[1] = {Decoder(weights, kGrids, lane)};
      multiply_weights(decoders, block.inputs, sums);
    }
  }

 private:
  /// The padding sets two lines apart in the banks of shared memory.
  static constexpr int line_bytes(int blocks) {
    return room(blocks) * (kBlockRowBytes + int{sizeof(float)}) + (kLines > 1 ? kBlockRowBytes / 2 : 0);
  }

  __device__ uint4* operand(int block, int half) const {
    return reinterpret_cast<uint4*>(data_ + block * kBlockRowBytes) + 4 * half + lane_index() % 4;
  }

  uint8_t* data_;
  float* totals_;
  int blocks_;
};

}  // namespace treadle::cuda
