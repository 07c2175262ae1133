#ifdef __x86_64__

#include "backend/cpu/kernels/prelude.h"

#define TREADLE_ISA avx2
TREADLE_BEGIN_TARGET("avx2,fma,f16c,popcnt,prfchw")
#include "backend/cpu/isa/avx2.h"

namespace treadle::cpu::avx2 {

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
  /// For two codes and two inputs of 16 bits in each lane.
  TREADLE_INLINE void add_words(U32 codes, U32 inputs) {
    total = opaque(total + as<I32>(_mm256_madd_epi16(as<__m256i>(codes), as<__m256i>(inputs))));
  }
};

}  // namespace treadle::cpu::avx2

#include "backend/cpu/kernels/kernels.h"
TREADLE_END_TARGET

treadle::cpu::KernelSet treadle::cpu::avx2_kernels() {
  return avx2::kKernels;
}

#endif
