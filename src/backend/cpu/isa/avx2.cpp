#ifdef __x86_64__

#include <array>

#include "backend/cpu/kernels/prelude.h"

namespace treadle::cpu::avx2 {

/// For each mask of eight lanes, the numbers of the lanes that are set, four bits each.
constexpr auto kSelectedLanes = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t mask = 0; mask < table.size(); ++mask) {
    for (int lane = 7; lane >= 0; --lane) {
      if ((mask >> lane & 1) != 0) table[mask] = table[mask] << 4 | lane;
    }
  }
  return table;
}();

}  // namespace treadle::cpu::avx2

#define TREADLE_ISA avx2
#define TREADLE_VECTOR_BYTES 32
TREADLE_BEGIN_TARGET("avx2,fma,f16c,popcnt")
#include "backend/cpu/kernels/vector.h"

namespace treadle::cpu::avx2 {

constexpr int kTileRows = 4;

TREADLE_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return _mm256_fmadd_ps(a, b, c);
}

TREADLE_INLINE F32 load_f16(const void* source) {
  return _mm256_cvtph_ps(load<__m128i>(source));
}

TREADLE_INLINE void store_f16(void* target, F32 value) {
  store(target, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

TREADLE_INLINE void store_low_bytes(void* target, U32 value) {
  const __m256i halves = _mm256_shuffle_epi8(as<__m256i>(value), _mm256_set1_epi32(0x0c080400));
  const __m128i joined =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  store(target, _mm_cvtsi128_si64(joined));
}

TREADLE_INLINE bool any(I32 holds) {
  return _mm256_movemask_ps(as<F32>(holds)) != 0;
}

TREADLE_INLINE int store_selected(float* target, F32 value, I32 holds) {
  const int mask = _mm256_movemask_ps(as<F32>(holds));
  const U32 lanes = (U32{} + kSelectedLanes[mask]) >> as<U32>(4 * lane_numbers());
  store(target, _mm256_permutevar8x32_ps(value, as<__m256i>(lanes)));
  return __builtin_popcount(mask);
}

/// Products are added in 16 bits for as many steps as cannot overflow. Even one pair of full 8-bit codes
/// could, so those are centred on zero and pass their signs to the inputs.
template <int kBits>
struct DotSum {
  static constexpr float kCodeOffset = kBits == 8 ? 128 : 0;
  static constexpr int kNarrowSteps = kBits <= 4 ? 8 : kBits == 8 ? 1 : 128 >> kBits;
  I32 total;
  __m256i narrow;

  TREADLE_INLINE void clear() { total = I32{}; }
  TREADLE_INLINE void add(int step, U32 codes, U32 inputs) {
    auto left = as<__m256i>(codes);
    auto right = as<__m256i>(inputs);
    if constexpr (kBits == 8) {
      const auto centred = as<__m256i>(codes ^ 0x80808080U);
      left = _mm256_abs_epi8(centred);
      right = _mm256_sign_epi8(right, centred);
    }
    __m256i sum = _mm256_maddubs_epi16(left, right);
    if (step % kNarrowSteps != 0) sum = _mm256_add_epi16(sum, narrow);
    narrow = opaque(sum);
    if ((step + 1) % kNarrowSteps != 0) return;
    total += as<I32>(_mm256_madd_epi16(narrow, _mm256_set1_epi16(1)));
    if constexpr (kNarrowSteps < kUnitSteps) total = opaque(total);
  }
};

}  // namespace treadle::cpu::avx2

#include "backend/cpu/kernels/kernels.h"
TREADLE_END_TARGET

treadle::cpu::KernelSet treadle::cpu::avx2_kernels() {
  return avx2::kKernels;
}

#endif
