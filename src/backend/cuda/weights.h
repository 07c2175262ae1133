#pragma once

#include "backend/cuda/device.h"

namespace treadle::cuda {

constexpr int kTileRows = 16;
constexpr int kBlockColumns = 64;
constexpr int kDenseBits = 16;
/// Two bfloat16 for each row of a tile: a scale and a centre, or the scales of two groups of float codes.
constexpr int kGridBytes = kTileRows * 4;

/// Rows of one format, as [tile of 16 rows][block of 64 columns]. A block holds its codes in the order of
/// tensor-core fragments, and then its grids. Padding decodes to zero.
struct PackedWeights {
  uint8_t* data = nullptr;
  int bits = 0;              ///< kDenseBits means bfloat16 values.
  int grids = 0;             ///< In each block: none if dense, two for the smallest groups, else one.
  bool float_codes = false;  ///< E2M1 or E4M3 instead of affine codes.
  int tiles = 0;             ///< Of one expert. The next one's follow.
  int blocks = 0;            ///< In each tile.
  int experts = 1;

  constexpr int block_bytes() const { return kTileRows * kBlockColumns / 8 * bits + grids * kGridBytes; }
  constexpr size_t tile_bytes() const { return static_cast<size_t>(blocks) * block_bytes(); }
  constexpr uint8_t* block(int tile, int index) const {
    return data + tile * tile_bytes() + static_cast<size_t>(index) * block_bytes();
  }
};

/// Moves a slice of a segment from the arrays of a `RowBlock`, in device memory. An expert's row i goes to
/// its row origin + i * row_step. The target's format may be wider than the source's.
struct Repack {
  WeightFormat format;
  const uint8_t* values = nullptr;
  const uint8_t* scales = nullptr;
  const uint8_t* biases = nullptr;
  int rows = 0;
  int cols = 0;
  PackedWeights target;
  int first_row = 0;  ///< Of the slice within the segment.
  int expert_rows = 0;
  int origin = 0;
  int row_step = 1;
};

void repack(Device& device, const Repack& job);
void embed(Device& device, const EmbedOp& op, const PackedWeights& table);

}  // namespace treadle::cuda
