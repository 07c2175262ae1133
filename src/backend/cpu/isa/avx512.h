#pragma once

// The vector operations of every kernel set that builds on AVX-512.

#define TREADLE_VECTOR_BYTES 64
#include "backend/cpu/kernels/vector.h"

namespace treadle::cpu::TREADLE_ISA {

constexpr int kTileRows = 8;
// The unmasked forms of some intrinsics make GCC 12 warn about its own header.
constexpr __mmask16 kAllLanes = 0xffff;

TREADLE_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return _mm512_fmadd_ps(a, b, c);
}

TREADLE_INLINE F32 load_f16(const void* source) {
  return _mm512_maskz_cvtph_ps(kAllLanes, load<__m256i>(source));
}

TREADLE_INLINE void store_f16(void* target, F32 value) {
  store(target, _mm512_maskz_cvtps_ph(kAllLanes, value, _MM_FROUND_TO_NEAREST_INT));
}

TREADLE_INLINE void store_low_bytes(void* target, U32 value) {
  store(target, _mm512_maskz_cvtepi32_epi8(kAllLanes, as<__m512i>(value)));
}

TREADLE_INLINE bool any(I32 holds) {
  return _mm512_movepi32_mask(as<__m512i>(holds)) != 0;
}

TREADLE_INLINE int store_selected(float* target, F32 value, I32 holds) {
  const __mmask16 mask = _mm512_movepi32_mask(as<__m512i>(holds));
  store(target, _mm512_mask_compress_ps(value, mask, value));
  return __builtin_popcount(mask);
}

template <int kBits>
struct DotSum {
  static constexpr float kCodeOffset = 0;
  I32 total;

  TREADLE_INLINE void clear() { total = I32{}; }
  TREADLE_INLINE void add(int /*step*/, U32 codes, U32 inputs) {
    // With the intrinsic, GCC 12 copies every accumulator around every instruction.
    I32 sum = total;
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(inputs));
    total = sum;
  }
};

}  // namespace treadle::cpu::TREADLE_ISA
