#pragma once

#include "backend/cpu/isa/avx512.h"

// Intel's tile registers.

namespace treadle::cpu::amx {

constexpr int kTileSide = 16;
constexpr int kTileRowBytes = 64;
// Registers 0 to 3 hold sums.
constexpr int kFirstInputs = 4;
constexpr int kFirstWeights = 6;

/// Shapes the tile registers while it lives.
class TileShapes {
 public:
  /// `depth_bytes` of each of `rows` input rows go into one product.
  TileShapes(int rows, int depth_bytes) {
    struct alignas(kCacheLine) {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.rows[tile] = tile >= kFirstWeights ? depth_bytes / 4 : rows;
      shapes.row_bytes[tile] = tile >= kFirstInputs && tile < kFirstWeights ? depth_bytes : kTileRowBytes;
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  TileShapes(const TileShapes&) = delete;
  TileShapes& operator=(const TileShapes&) = delete;
  ~TileShapes() { asm volatile("tilerelease"); }
};

// GCC's intrinsics take only literal register numbers, and do not tell it that they touch memory.

template <int kTile>
TREADLE_INLINE void load_tile(const void* source, ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(source), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
TREADLE_INLINE void store_tile(void* target, ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(target), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
TREADLE_INLINE void clear_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kSums, int kInputs, int kWeights>
TREADLE_INLINE void add_int8_product() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInputs), "i"(kWeights));
}

template <int kSums, int kInputs, int kWeights>
TREADLE_INLINE void add_bf16_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInputs), "i"(kWeights));
}

}  // namespace treadle::cpu::amx
