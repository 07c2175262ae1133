#ifdef __x86_64__

#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA avx512_bf16
TREADLE_BEGIN_TARGET("avx2,fma,f16c,popcnt,prfchw,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")
#include "backend/cpu/isa/avx512.h"
#include "backend/cpu/kernels/winograd.h"

// AVX-512 with its bfloat16 dot product, which doubles the arithmetic on bfloat16 and fp8 weights.
// The processors that have it and no AMX are nearly all AMD's, which Winograd's product suits.

namespace treadle::cpu::avx512_bf16 {
namespace {

constexpr int kStagedBytes = kDenseColumns * sizeof(uint16_t);

void stage_bf16(const WeightFormat& /*format*/, std::span<const float> row, std::byte* tile, int height,
                int slot) {
  const int count = static_cast<int>(row.size());
  std::byte* target = tile + slot * kStagedBytes;
  for (int i = 0; i < count; i += kDenseColumns, target += height * kStagedBytes) {
    const F32 low = load_up_to(row.data() + i, count - i);
    const F32 high = load_up_to(row.data() + i + kLanes, count - i - kLanes);
    store(target, _mm512_cvtne2ps_pbh(high, low));
  }
}

void remainder_of_bf16(const WeightFormat& /*format*/, std::span<const float> row, float* lost) {
  const int count = static_cast<int>(row.size());
  for (int i = 0; i < count; i += kLanes) {
    const F32 value = load_up_to(row.data() + i, count - i);
    const U32 bits = as<U32>(value);
    store_up_to(lost + i, count - i, value - high_bf16(bits + 0x7fff + (bits >> 16 & 1)));
  }
}

/// Adds two columns of a panel, times the same two of each row, to the rows' sums.
template <int kRows>
TREADLE_INLINE void add_pairs(F32 (&sums)[2 * kRows], const U32 (&halves)[2], const std::byte* inputs) {
  TREADLE_UNROLL
  for (int i = 0; i < 2 * kRows; ++i) {
    const U32 two = U32{} + load<uint32_t>(inputs + i / 2 * kStagedBytes);
    F32 sum = sums[i];
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(halves[i % 2]), "v"(two));
    sums[i] = sum;
  }
}

struct PairTiles {
  template <int kRows>
  static void multiply(const TileProduct& product) {
    constexpr int kUnrolled = 4;
    F32 sums[2 * kRows];
    TREADLE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) sums[i] = load(product.sums + i * kLanes);
    const std::byte* weights = product.weights;
    const std::byte* inputs = product.inputs;
    for (int group = product.groups; group > 0; --group, inputs += (kRows - 1) * kStagedBytes) {
      for (const std::byte* end = inputs + kStagedBytes; inputs < end; inputs += 4 * kUnrolled) {
        TREADLE_UNROLL
        for (int pair = 0; pair < kUnrolled; ++pair, weights += kPanelWordBytes) {
          prefetch_weights<kPanelWordBytes, kRows>(weights);
          add_pairs<kRows>(sums, {load<U32>(weights), load<U32>(weights + kVectorBytes)}, inputs + 4 * pair);
        }
      }
    }
    TREADLE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) store(product.sums + i * kLanes, sums[i]);
  }
};

/// Gives 1/256 of each code's value. The dot product ignores subnormal numbers, so every code is first read
/// as a normal one, and a table then corrects the eight with the lowest exponent.
TREADLE_INLINE U32 e4m3_to_bf16(const std::byte* source) {
  constexpr I16 kCorrections = {-0x3800, -0x110, -0xa0, -0x70, -0x40, -0x30, -0x20, -0x10};
  const __m512i codes = _mm512_cvtepi8_epi16(load<__m256i>(source));
  const U32 normal = (as<U32>(as<U16>(codes) << 4) & 0x87f087f0U) | 0x38003800U;
  const __mmask32 subnormal = _mm512_testn_epi16_mask(codes, _mm512_set1_epi16(0x78));
  return as<U32>(as<I16>(normal) +
                 as<I16>(_mm512_maskz_permutexvar_epi16(subnormal, codes, as<__m512i>(kCorrections))));
}

struct Fp8PairTiles {
  template <int kRows>
  static void multiply(const TileProduct& product) {
    const WeightFormat format = *product.format;
    const std::byte* codes = product.weights;
    const std::byte* inputs = product.inputs;
    for (int group = product.groups; group > 0; --group, codes += kPanelOutputs * scale_bytes(format)) {
      F32 sums[2 * kRows];
      TREADLE_UNROLL
      for (F32& sum : sums) sum = F32{};
      for (int first = 0; first < format.group_size;
           first += kDenseColumns, inputs += (kRows - 1) * kStagedBytes) {
#pragma GCC unroll 2
        for (int pair = 0; pair < kDenseColumns / 2; ++pair, inputs += 4, codes += kVectorBytes) {
          prefetch_weights<kVectorBytes, kRows>(codes);
          add_pairs<kRows>(sums, {e4m3_to_bf16(codes), e4m3_to_bf16(codes + kVectorBytes / 2)}, inputs);
        }
      }
      prefetch_weights<kPanelWordBytes, kRows>(codes);
      const F32 scales[] = {load_scales(format.scale, codes, 0) * 256.F,
                            load_scales(format.scale, codes, 1) * 256.F};
      TREADLE_UNROLL
      for (int i = 0; i < 2 * kRows; ++i)
        store(product.sums + i * kLanes, fma(sums[i], scales[i % 2], load(product.sums + i * kLanes)));
    }
  }
};

template <typename Tiles>
void multiply_pairs(const PanelProduct& product) {
  multiply_panel(product, kTileKernels<Tiles>, 2 * group_columns(product.format));
}

LinearKernels linear_kernels(const WeightFormat& format) {
  if (has_small_codes(format)) {
    constexpr decltype(KernelSet::linear) kByWidth[] = {
        WinogradPanels<2>::kernels, WinogradPanels<3>::kernels, WinogradPanels<4>::kernels};
    return kByWidth[format.bits - 2](format);
  }
  const bool fp8 = format.kind == WeightFormat::Kind::fp8;
  if (!fp8 && format != WeightFormat::dense(DType::bf16)) return avx512_kernels().linear(format);
  return {kTileRows, 2 * group_columns(format), stage_bf16,
          fp8 ? multiply_pairs<Fp8PairTiles> : multiply_pairs<PairTiles>, remainder_of_bf16};
}

}  // namespace
}  // namespace treadle::cpu::avx512_bf16
TREADLE_END_TARGET

treadle::cpu::KernelSet treadle::cpu::avx512_bf16_kernels() {
  KernelSet kernels = avx512_kernels();
  kernels.linear = avx512_bf16::linear_kernels;
  return kernels;
}

#endif
