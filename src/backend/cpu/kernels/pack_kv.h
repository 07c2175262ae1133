#pragma once

#include "backend/cpu/kernels/elementwise.h"

// Writing the packed pages that PackedSide describes.

namespace treadle::cpu::TREADLE_ISA {

/// The stages of a Walsh-Hadamard transform that stay within a vector.
template <int kDistance = 1>
TREADLE_INLINE F32 hadamard_of_lanes(F32 value) {
  if constexpr (kDistance == kLanes) {
    return value;
  } else {
    const F32 sign = (lane_numbers() & kDistance) != 0 ? splat(-1) : splat(1);
    return hadamard_of_lanes<2 * kDistance>(fma(value, sign, swap_lanes<kDistance>(value)));
  }
}

inline void scramble(const float* signs, bool inverse, float* head, int dim) {
  const int block = dim & -dim;
  const F32 scale = splat(1 / std::sqrt(static_cast<float>(block)));
  for (int i = 0; i < dim; i += kLanes)
    store(head + i, hadamard_of_lanes(load(head + i) * (inverse ? scale : scale * load(signs + i))));
  for (int distance = kLanes; distance < block; distance *= 2) {
    for (int i = 0; i < dim; i += kLanes) {
      if ((i & distance) != 0) continue;
      const F32 first = load(head + i);
      const F32 second = load(head + i + distance);
      store(head + i, first + second);
      store(head + i + distance, first - second);
    }
  }
  for (int i = 0; inverse && i < dim; i += kLanes) store(head + i, load(head + i) * load(signs + i));
}

/// Stores a factor as a saturated float16, and returns what that holds.
inline float keep_as_f16(float value, uint16_t& target) {
  uint16_t halves[kLanes];
  store_f16(halves, min(splat(65504), max(splat(-65504), splat(value))));
  target = halves[0];
  return load_f16(halves)[0];
}

inline void encode_uniformly(const PackedSide& side, const float* group, uint16_t* factors, uint8_t* codes) {
  F32 low = load(group);
  F32 high = low;
  for (int i = kLanes; i < side.group_size; i += kLanes) {
    low = min(low, load(group + i));
    high = max(high, load(group + i));
  }
  const float lowest = -max_of_lanes(-low);
  const auto top_code = static_cast<float>((1 << side.bits) - 1);
  const float scale = keep_as_f16((max_of_lanes(high) - lowest) / top_code, factors[0]);
  const float bias = keep_as_f16(lowest, factors[kPageTokens]);
  for (int i = 0; i < side.group_size; i += kLanes) {
    const F32 code = min(max((load(group + i) - bias) / scale, F32{}), splat(top_code));
    store_low_bytes(codes + i, as<U32>(code + kRounder));
  }
}

/// Returns the factor that gives the centroids the head's norm.
inline float encode_as_centroids(const PackedSide& side, const float* head, uint8_t* codes) {
  const int size = 1 << side.bits;
  const float norm = std::sqrt(dot(head, head, side.group_size));
  F32 squares{};
  for (int i = 0; i < side.group_size; i += kLanes) {
    const F32 doubled = load(head + i) * (2 / norm);
    U32 code{};
    for (uint32_t step = size / 2; step > 0; step /= 2) {
      const U32 next = code + step;
      code = doubled > look_up(side.centroids, size, next - 1) + look_up(side.centroids, size, next) ? next
                                                                                                     : code;
    }
    store_low_bytes(codes + i, code);
    const F32 centroid = look_up(side.centroids, size, code);
    squares = fma(centroid, centroid, squares);
  }
  return norm / std::sqrt(sum_of_lanes(squares));
}

/// Writes a token's factors to the page, and its codes to `codes`.
inline void encode(const PackedSide& side, std::byte* start, int slot, const float* head, int dim,
                   uint8_t* codes) {
  if (side.centroids != nullptr) {
    reinterpret_cast<float*>(start)[slot] = encode_as_centroids(side, head, codes);
    return;
  }
  for (int i = 0; i < dim; i += side.group_size, start += PackedSide::kGroupBytes)
    encode_uniformly(side, head + i, reinterpret_cast<uint16_t*>(start) + slot, codes + i);
}

/// Writes a step's codes for one lane or a vector of them, in the bytes where `places` has a 1.
template <typename Words>
TREADLE_INLINE void insert_codes(const PackedSide& side, std::byte* start, int lane, int step, Words codes,
                                 uint32_t places) {
  const int shift = step * side.bits % 8;
  const int low_bits = std::min(side.bits, 8 - shift);
  uint32_t* word =
      reinterpret_cast<uint32_t*>(start + side.factor_bytes) + step * side.bits / 8 * side.lanes + lane;
  const uint32_t low = ((1U << low_bits) - 1) * places;
  store(word, (load<Words>(word) & ~(low << shift)) | (codes & low) << shift);
  if (low_bits == side.bits) return;
  const uint32_t high = ((1U << (side.bits - low_bits)) - 1) * places;
  store(word + side.lanes, (load<Words>(word + side.lanes) & ~high) | (codes >> low_bits & high));
}

inline void pack_key(const PackedSide& side, std::byte* start, int slot, const float* key, int dim) {
  uint8_t codes[kMaxHeadDim];
  encode(side, start, slot, key, dim, codes);
  for (int i = 0; i < dim; i += kStepColumns)
    insert_codes(side, start, slot, i / kStepColumns, load<uint32_t>(codes + i), kEachByte);
}

inline void pack_value(const PackedSide& side, std::byte* start, int slot, const float* value, int dim) {
  uint8_t codes[kMaxHeadDim];
  encode(side, start, slot, value, dim, codes);
  const int place = slot % kStepColumns * 8;
  for (int i = 0; i < dim; i += kLanes)
    insert_codes(side, start, i, slot / kStepColumns, load_bytes(codes + i) << place, 1U << place);
}

}  // namespace treadle::cpu::TREADLE_ISA
