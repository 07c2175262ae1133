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

TREADLE_INLINE U32 load_bytes(const void* source) {
  return as<U32>(_mm512_maskz_cvtepu8_epi32(kAllLanes, load<__m128i>(source)));
}

TREADLE_INLINE F32 look_up(const float* table, int size, U32 index) {
  const auto lanes = as<__m512i>(index);
  if (size > 4 * kLanes) return _mm512_mask_i32gather_ps(F32{}, kAllLanes, lanes, table, sizeof(float));
  F32 found = _mm512_maskz_permutexvar_ps(kAllLanes, lanes, load(table));
  for (int first = kLanes; first < size; first += kLanes) {
    const __mmask16 later = _mm512_cmpge_epi32_mask(lanes, _mm512_set1_epi32(first));
    found = _mm512_mask_permutexvar_ps(found, later, lanes, load(table + first));
  }
  return found;
}

TREADLE_INLINE U32 fp4_levels(U32 codes) {
  const __m512i table = _mm512_maskz_broadcast_i32x4(kAllLanes, load<__m128i>(kFp4Levels));
  return as<U32>(_mm512_shuffle_epi8(table, as<__m512i>(codes)));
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
