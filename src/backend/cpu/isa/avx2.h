#pragma once

// The vector operations of every kernel set that builds on AVX2, but for DotSum.

#define TREADLE_VECTOR_BYTES 32
#include "backend/cpu/kernels/vector.h"

namespace treadle::cpu::TREADLE_ISA {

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

TREADLE_INLINE U32 load_bytes(const void* source) {
  return as<U32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(source))));
}

TREADLE_INLINE F32 look_up(const float* table, int size, U32 index) {
  if (size > 4 * kLanes) return look_up_by_lane(table, index);
  F32 found = _mm256_permutevar8x32_ps(load(table), as<__m256i>(index));
  for (int first = kLanes; first < size; first += kLanes) {
    const F32 later = _mm256_permutevar8x32_ps(load(table + first), as<__m256i>(index));
    found = as<I32>(index) < first ? found : later;
  }
  return found;
}

TREADLE_INLINE U32 fp4_levels(U32 codes) {
  return as<U32>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(kFp4Levels)), as<__m256i>(codes)));
}

TREADLE_INLINE bool any(I32 holds) {
  return _mm256_movemask_ps(as<F32>(holds)) != 0;
}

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

TREADLE_INLINE int store_selected(float* target, F32 value, I32 holds) {
  const int mask = _mm256_movemask_ps(as<F32>(holds));
  const U32 lanes = (U32{} + kSelectedLanes[mask]) >> as<U32>(4 * lane_numbers());
  store(target, _mm256_permutevar8x32_ps(value, as<__m256i>(lanes)));
  return __builtin_popcount(mask);
}

}  // namespace treadle::cpu::TREADLE_ISA
