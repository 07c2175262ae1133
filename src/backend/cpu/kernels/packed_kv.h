#pragma once

#include "backend/cpu/kernels/elementwise.h"

// Writing and reading the packed pages that PackedSide describes.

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

inline void encode_uniformly(const PackedSide& side, const float* group, uint16_t* factors, uint32_t* codes) {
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
    store(codes + i, as<U32>(code + kRounder) & 0xff);
  }
}

/// Returns the factor that gives the centroids the head's norm.
inline float encode_as_centroids(const PackedSide& side, const float* head, uint32_t* codes) {
  const int size = 1 << side.bits;
  const float norm = std::sqrt(dot(head, head, side.group_size));
  F32 squares{};
  for (int i = 0; i < side.group_size; i += kLanes) {
    const F32 doubled = load(head + i) * (2 / norm);
    U32 code{};
    for (uint32_t step = size / 2; step > 0; step /= 2) {
      const U32 next = code + step;
      code = doubled > look_up(side.centroids, size, next - 1) + look_up(side.centroids, size, next) ? next : code;
    }
    store(codes + i, code);
    const F32 centroid = look_up(side.centroids, size, code);
    squares = fma(centroid, centroid, squares);
  }
  return norm / std::sqrt(sum_of_lanes(squares));
}

/// Writes a token's factors to the page, and its codes to `codes`.
inline void encode(const PackedSide& side, std::byte* start, int slot, const float* head, int dim, uint32_t* codes) {
  if (side.centroids != nullptr) {
    reinterpret_cast<float*>(start)[slot] = encode_as_centroids(side, head, codes);
    return;
  }
  for (int i = 0; i < dim; i += side.group_size, start += PackedSide::kGroupBytes)
    encode_uniformly(side, head + i, reinterpret_cast<uint16_t*>(start) + slot, codes + i);
}

inline void pack_key(const PackedSide& side, std::byte* start, int slot, const float* key, int dim) {
  uint32_t codes[kMaxHeadDim];
  encode(side, start, slot, key, dim, codes);
  uint32_t* word = reinterpret_cast<uint32_t*>(start + side.factor_bytes) + slot;
  const int bits = side.bits;
  uint64_t pending = 0;
  int filled = 0;
  for (int i = 0; i < dim; ++i) {
    pending |= uint64_t{codes[i]} << filled;
    filled += bits;
    if (filled < PackedSide::kWordBits) continue;
    *word = static_cast<uint32_t>(pending);
    word += kPageTokens;
    pending >>= PackedSide::kWordBits;
    filled -= PackedSide::kWordBits;
  }
  if (filled > 0) *word = static_cast<uint32_t>(pending);
}

inline void pack_value(const PackedSide& side, std::byte* start, int slot, const float* value, int dim) {
  uint32_t codes[kMaxHeadDim];
  encode(side, start, slot, value, dim, codes);
  uint32_t* words = reinterpret_cast<uint32_t*>(start + side.factor_bytes) + slot * side.bits / PackedSide::kWordBits * dim;
  const int shift = slot * side.bits % PackedSide::kWordBits;
  const int room = PackedSide::kWordBits - shift;
  const uint32_t mask = (1U << side.bits) - 1;
  for (int i = 0; i < dim; i += kLanes) {
    const U32 code = load<U32>(codes + i);
    store(words + i, (load<U32>(words + i) & ~(mask << shift)) | code << shift);
    if (side.bits > room) store(words + dim + i, (load<U32>(words + dim + i) & ~(mask >> room)) | code >> room);
  }
}

/// Goes through the streams of kVectors of neighbouring lanes.
template <int kVectors>
struct CodeStreams {
  const uint32_t* words;
  ptrdiff_t lanes;
  ptrdiff_t ahead;  ///< In bytes, to the same word of what will be read next.
  int shift;
  int bits;
  const float* centroids;

  /// The next code of each lane as a number, or its centroid.
  TREADLE_INLINE void read(F32 (&levels)[kVectors]) {
    U32 codes[kVectors];
    TREADLE_UNROLL
    for (int part = 0; part < kVectors; ++part) codes[part] = load<U32>(words + part * kLanes) >> shift;
    shift += bits;
    if (shift >= PackedSide::kWordBits) {
      prefetch<kVectors * kVectorBytes>(reinterpret_cast<const std::byte*>(words) + ahead);
      words += lanes;
      shift -= PackedSide::kWordBits;
      if (shift > 0) {
        TREADLE_UNROLL
        for (int part = 0; part < kVectors; ++part) codes[part] |= load<U32>(words + part * kLanes) << (bits - shift);
      }
    }
    const uint32_t mask = (1U << bits) - 1;
    if (centroids == nullptr) {
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part) levels[part] = to_f32(as<I32>(codes[part] & mask));
    } else {
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part) levels[part] = look_up(centroids, 1 << bits, codes[part] & mask);
    }
  }
};

/// Reads one side of a page, and meanwhile fetches the one that comes after it.
class PackedReader {
 public:
  TREADLE_INLINE PackedReader(const PackedSide& side, const std::byte* start, const std::byte* upcoming)
      : side_(side), start_(start), ahead_(upcoming - start) {
    for (int i = 0; i < side.factor_bytes; i += PackedSide::kGroupBytes) prefetch<PackedSide::kGroupBytes>(upcoming + i);
  }

  /// For a vector of tokens.
  TREADLE_INLINE Grid grid(int group, int slot) const {
    if (side_.centroids != nullptr) return {load(start_ + slot * sizeof(float)), F32{}};
    const auto* factors = reinterpret_cast<const uint16_t*>(start_ + group * PackedSide::kGroupBytes) + slot;
    return {load_f16(factors), load_f16(factors + kPageTokens)};
  }

  template <int kVectors>
  TREADLE_INLINE CodeStreams<kVectors> streams(int first_lane, int first_code) const {
    const int bit = first_code * side_.bits;
    const auto* words = reinterpret_cast<const uint32_t*>(start_ + side_.factor_bytes);
    return {words + bit / PackedSide::kWordBits * side_.lanes + first_lane, side_.lanes, ahead_, bit % PackedSide::kWordBits, side_.bits, side_.centroids};
  }

 private:
  const PackedSide& side_;
  const std::byte* start_;
  ptrdiff_t ahead_;
};

}  // namespace treadle::cpu::TREADLE_ISA
