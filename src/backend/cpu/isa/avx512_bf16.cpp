#ifdef __x86_64__

#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA avx512_bf16
TREADLE_BEGIN_TARGET("avx2,fma,f16c,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")
#include "backend/cpu/isa/avx512.h"
#include "backend/cpu/kernels/multiply.h"

// AVX-512 with its bfloat16 dot product, which doubles the arithmetic on bfloat16 weights.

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
          prefetch<kPanelWordBytes>(weights + kPrefetchDistance);
          const U32 halves[] = {load<U32>(weights), load<U32>(weights + kVectorBytes)};
          TREADLE_UNROLL
          for (int i = 0; i < 2 * kRows; ++i) {
            const U32 two = U32{} + load<uint32_t>(inputs + i / 2 * kStagedBytes + 4 * pair);
            F32 sum = sums[i];
            asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(halves[i % 2]), "v"(two));
            sums[i] = sum;
          }
        }
      }
    }
    TREADLE_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) store(product.sums + i * kLanes, sums[i]);
  }
};

void multiply_bf16(const PanelProduct& product) {
  multiply_panel(product, kTileKernels<PairTiles>, kStagedBytes);
}

LinearKernels linear_kernels(const WeightFormat& format) {
  if (format != WeightFormat::dense(DType::bf16)) return avx512_kernels().linear(format);
  return {kTileRows, kStagedBytes, stage_bf16, multiply_bf16, remainder_of_bf16};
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
