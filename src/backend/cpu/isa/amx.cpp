#ifdef __x86_64__

#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA amx
TREADLE_BEGIN_TARGET(
    "avx2,fma,f16c,popcnt,prfchw,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16,"
    "amx-tile,amx-int8,amx-bf16")
#include "backend/cpu/isa/amx.h"
#include "backend/cpu/isa/amx_attention.h"
#include "backend/cpu/kernels/multiply.h"

// Products in tile registers, for integer codes with many rows and for bfloat16 weights. Half a panel already
// has the layout that they expect of a right-hand operand.

namespace treadle::cpu::amx {
namespace {

/// Sixteen rows times half a panel of widened weights. The integer products are exact and `add_group` is the
/// vector kernels' own, so the bits are theirs too.
class AffineHalfTile {
 public:
  AffineHalfTile(const TileProduct& product, int half)
      : group_size_(product.format->group_size),
        groups_(product.groups),
        half_(half),
        weights_(product.weights),
        inputs_(product.inputs) {}

  TREADLE_INLINE void add_to(float* target) {
    F32 sums[kTileSide];
    TREADLE_UNROLL
    for (int row = 0; row < kTileSide; ++row) sums[row] = load(target + row * kPanelOutputs);
    // The tile unit works two groups ahead of the vector unit, in two sets of registers by turns.
    alignas(kCacheLine) I32 products[4][kTileSide];
    multiply<0>(0);
    multiply<1>(1);
    store_tile<0>(products[0], kTileRowBytes);
    for (int group = 0; group < groups_; ++group) {
      if (group % 2 == 0) {
        multiply<0>(group + 2);
        store_tile<1>(products[(group + 1) % 4], kTileRowBytes);
      } else {
        multiply<1>(group + 2);
        store_tile<0>(products[(group + 1) % 4], kTileRowBytes);
      }
      const Grid grid = load_grid(DType::f32, weights_of(group) + kPanelOutputs * group_size_, half_);
      const auto* factors = reinterpret_cast<const float*>(inputs_of(group) + kTileSide * group_size_);
      TREADLE_UNROLL
      for (int row = 0; row < kTileSide; ++row) {
        sums[row] = opaque(
            add_group(sums[row], products[group % 4][row], grid, factors[row], factors[kTileSide + row]));
      }
    }
    TREADLE_UNROLL
    for (int row = 0; row < kTileSide; ++row) store(target + row * kPanelOutputs, sums[row]);
  }

 private:
  const std::byte* weights_of(ptrdiff_t group) const {
    return weights_ + group * kPanelOutputs * (group_size_ + 2 * sizeof(float));
  }
  const std::byte* inputs_of(ptrdiff_t group) const {
    return inputs_ + group * kTileSide * (group_size_ + kStagedFactorBytes);
  }

  template <int kSet>
  TREADLE_INLINE void multiply(int group) const {
    if (group >= groups_) return;
    clear_tile<kSet>();
    for (ptrdiff_t column = 0; column < group_size_; column += kTileRowBytes) {
      load_tile<kFirstInputs + kSet>(inputs_of(group) + column, group_size_);
      load_tile<kFirstWeights + kSet>(weights_of(group) + column * kPanelOutputs + half_ * kVectorBytes,
                                      kPanelWordBytes);
      add_int8_product<kSet, kFirstInputs + kSet, kFirstWeights + kSet>();
    }
  }

  int group_size_;
  int groups_;
  int half_;
  const std::byte* weights_;
  const std::byte* inputs_;
};

void multiply_affine_tile(const TileProduct& product) {
  for (int half = 0; half < 2; ++half) AffineHalfTile(product, half).add_to(product.sums + half * kLanes);
}

template <typename Codes>
struct TiledIntegerPanels {
  static constexpr int kFullHeight = kTileSide;

  static void multiply(const PanelProduct& product) {
    TileKernels kernels = kTileKernels<IntegerTiles<Codes>>;
    const int staged_bytes = product.format.group_size + kStagedFactorBytes;
    if (product.rows <= kTileRows) return multiply_panel(product, kernels, staged_bytes);
    kernels.full_height = kTileSide;
    kernels.widen = IntegerTiles<Codes>::widen;
    kernels.wide_tile = multiply_affine_tile;
    kernels.min_wide_rows = 0;
    const TileShapes shapes(kTileSide, std::min(product.format.group_size, kTileRowBytes));
    multiply_panel(product, kernels, staged_bytes);
  }
};

/// The tile unit rounds in its own way, so it serves even a single row. A low tile after full ones computes
/// sixteen rows all the same, from and into memory that is set aside for a full tile.
template <int kRows>
void multiply_bf16_tile(const TileProduct& product) {
  constexpr bool kTall = kRows > kTileSide;
  constexpr ptrdiff_t kGroupBytes = kTileSide * kPanelWordBytes;
  float* upper = product.sums;
  float* lower = upper + kTileSide * kPanelOutputs;
  load_tile<0>(upper, kPanelWordBytes);
  load_tile<1>(upper + kLanes, kPanelWordBytes);
  if constexpr (kTall) {
    load_tile<2>(lower, kPanelWordBytes);
    load_tile<3>(lower + kLanes, kPanelWordBytes);
  }
  const std::byte* weights = product.weights;
  const std::byte* inputs = product.inputs;
  for (int group = product.groups; group > 0;
       --group, weights += kGroupBytes, inputs += kRows * kTileRowBytes) {
    if constexpr (!kTall) prefetch<kGroupBytes, Cache::second>(weights + kFarPrefetchDistance);
    load_tile<kFirstInputs>(inputs, kTileRowBytes);
    load_tile<kFirstWeights>(weights, kPanelWordBytes);
    add_bf16_product<0, kFirstInputs, kFirstWeights>();
    load_tile<kFirstWeights + 1>(weights + kVectorBytes, kPanelWordBytes);
    add_bf16_product<1, kFirstInputs, kFirstWeights + 1>();
    if constexpr (kTall) {
      load_tile<kFirstInputs + 1>(inputs + kTileSide * kTileRowBytes, kTileRowBytes);
      add_bf16_product<2, kFirstInputs + 1, kFirstWeights>();
      add_bf16_product<3, kFirstInputs + 1, kFirstWeights + 1>();
    }
  }
  store_tile<0>(upper, kPanelWordBytes);
  store_tile<1>(upper + kLanes, kPanelWordBytes);
  if constexpr (kTall) {
    store_tile<2>(lower, kPanelWordBytes);
    store_tile<3>(lower + kLanes, kPanelWordBytes);
  }
}

void multiply_bf16(const PanelProduct& product) {
  constexpr TileKernels kKernels = {
      {multiply_bf16_tile<1>, multiply_bf16_tile<2>, multiply_bf16_tile<3>, multiply_bf16_tile<4>,
       multiply_bf16_tile<5>, multiply_bf16_tile<6>, multiply_bf16_tile<7>, multiply_bf16_tile<8>,
       multiply_bf16_tile<16>, multiply_bf16_tile<32>},
      2 * kTileSide};
  const TileShapes shapes(tile_height(product.rows, kTileSide), kTileRowBytes);
  multiply_panel(product, kKernels, kTileRowBytes);
}

LinearKernels linear_kernels(const WeightFormat& format) {
  if (has_integer_codes(format)) return integer_kernels<TiledIntegerPanels>(format);

  if (format != WeightFormat::dense(DType::bf16)) return avx512_kernels().linear(format);
  LinearKernels kernels = avx512_bf16_kernels().linear(format);
  kernels.tile_rows = 2 * kTileSide;
  kernels.multiply = multiply_bf16;
  return kernels;
}

}  // namespace
}  // namespace treadle::cpu::amx
TREADLE_END_TARGET

treadle::cpu::KernelSet treadle::cpu::amx_kernels() {
  KernelSet kernels = avx512_kernels();
  kernels.linear = amx::linear_kernels;
  kernels.attend_in_bulk = amx::attend_in_tiles;
  return kernels;
}

#endif
