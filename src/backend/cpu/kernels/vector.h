#pragma once

// Vectors of TREADLE_VECTOR_BYTES, with the compiler's operators. Each instruction set adds what those lack:
//   kTileRows        the rows that its registers can accumulate against two vectors of outputs
//   fma              a * b + c
//   load_f16, store_f16, load_bytes, store_low_bytes
//   look_up          table[index] in each lane; may read the table up to a whole number of vectors
//   fp4_levels       kFp4Levels[code] in each byte
//   any              whether a comparison holds in some lane
//   store_selected   stores the lanes where it holds, side by side, and counts them; may write a whole vector
//   DotSum<kBits>    in each lane, the sum of products of four codes with four signed bytes

namespace treadle::cpu::TREADLE_ISA {

constexpr int kVectorBytes = TREADLE_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / 4;
constexpr int kPanelOutputs = 2 * kLanes;

using F32 = float __attribute__((vector_size(kVectorBytes)));
using I32 = int32_t __attribute__((vector_size(kVectorBytes)));
using U32 = uint32_t __attribute__((vector_size(kVectorBytes)));
using I16 = int16_t __attribute__((vector_size(kVectorBytes)));
using U16 = uint16_t __attribute__((vector_size(kVectorBytes)));

/// Twice the value of each E2M1 code, plus the level of zero.
constexpr uint8_t kFp4Levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

template <typename To, typename From>
TREADLE_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <typename V = F32>
TREADLE_INLINE V load(const void* source) {
  V value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <typename V>
TREADLE_INLINE void store(void* target, V value) {
  __builtin_memcpy(target, &value, sizeof value);
}

/// Hides where a value came from, and pins this point in the order of such points. Left alone, the compiler
/// regroups an unrolled kernel until it runs out of registers, or turns a few stores into a call to memset.
template <typename V>
TREADLE_INLINE V opaque(V value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(value));
#endif
  return value;
}

TREADLE_INLINE F32 splat(float value) {
  return value - F32{};
}

/// Loads `count` floats, or a vector if there are more.
TREADLE_INLINE F32 load_up_to(const float* source, int count, float padding = 0) {
  if (count >= kLanes) [[likely]] {
    return load(source);
  }
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : padding;
  return load(lanes);
}

TREADLE_INLINE void store_up_to(float* target, int count, F32 value) {
  if (count >= kLanes) [[likely]] {
    return store(target, value);
  }
  float lanes[kLanes];
  store(lanes, value);
  for (int i = 0; i < count; ++i) target[i] = lanes[i];
}

/// Both give `right` if either is NaN.
template <typename V>
TREADLE_INLINE V max(V left, V right) {
  return left > right ? left : right;
}

template <typename V>
TREADLE_INLINE V min(V left, V right) {
  return left < right ? left : right;
}

TREADLE_INLINE F32 to_f32(I32 value) {
  return __builtin_convertvector(value, F32);
}

TREADLE_INLINE I32 lane_numbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<I32>(kNumbers);
}

/// The two bfloat16 numbers in each lane.
TREADLE_INLINE F32 low_bf16(U32 pairs) {
  return as<F32>(pairs << 16);
}

TREADLE_INLINE F32 high_bf16(U32 pairs) {
  return as<F32>(pairs & 0xffff0000U);
}

template <int kDistance, typename V, int... kLane>
TREADLE_INLINE V swap_lanes(V value, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(value, value, (kLane ^ kDistance)...);
}

/// Exchanges each lane with the one whose number differs in the bit kDistance.
template <int kDistance, typename V>
TREADLE_INLINE V swap_lanes(V value) {
  return swap_lanes<kDistance>(value, std::make_integer_sequence<int, kLanes>{});
}

template <int kDistance = kLanes / 2, typename V>
TREADLE_INLINE auto sum_of_lanes(V value) {
  if constexpr (kDistance == 0) {
    return +value[0];
  } else {
    return sum_of_lanes<kDistance / 2>(value + swap_lanes<kDistance>(value));
  }
}

template <int kDistance = kLanes / 2, typename V>
TREADLE_INLINE auto max_of_lanes(V value) {
  if constexpr (kDistance == 0) {
    return +value[0];
  } else {
    return max_of_lanes<kDistance / 2>(max(value, swap_lanes<kDistance>(value)));
  }
}

/// `store_selected` for vectors so short that a shuffle would gain nothing.
TREADLE_INLINE int store_selected_by_lane(float* target, F32 value, I32 holds) {
  int count = 0;
  TREADLE_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    target[count] = value[i];
    count -= holds[i];
  }
  return count;
}

/// `look_up` for short vectors or long tables.
TREADLE_INLINE F32 look_up_by_lane(const float* table, U32 index) {
  F32 found{};
  TREADLE_UNROLL
  for (int i = 0; i < kLanes; ++i) found[i] = table[index[i]];
  return found;
}

enum class Cache : uint8_t { first = 3, second = 2 };

/// Asks for the cache lines of kBytes bytes. The address need not be valid.
template <int kBytes, Cache kCache = Cache::first>
TREADLE_INLINE void prefetch(const void* address) {
  TREADLE_UNROLL
  for (int i = 0; i < kBytes; i += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(address) + i, 0, static_cast<int>(kCache));
}

}  // namespace treadle::cpu::TREADLE_ISA
