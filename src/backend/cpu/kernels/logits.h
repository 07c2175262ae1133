#pragma once

#include "backend/cpu/kernels/math.h"

// The sampler's passes over a row of logits or weights. Padding a last, short vector with NaN keeps it out of
// every comparison.

namespace treadle::cpu::TREADLE_ISA {

inline ValueRange range_of(std::span<const float> values) {
  const int size = static_cast<int>(values.size());
  F32 lowest = splat(INFINITY);
  F32 highest = splat(-INFINITY);
  for (int i = 0; i < size; i += kLanes) {
    const F32 some = load_up_to(&values[i], size - i, values[0]);
    lowest = min(some, lowest);
    highest = max(min(some, splat(INFINITY)), highest);
  }
  return {size, -max_of_lanes(-lowest), max_of_lanes(highest)};
}

/// Adds short runs of terms in float32, and the runs in double precision.
template <typename Term>
TREADLE_INLINE double sum_over(std::span<const float> values, const Term& term) {
  constexpr int kRun = 32 * kLanes;
  const int size = static_cast<int>(values.size());
  const int whole = size / kLanes * kLanes;
  double total = 0;
  for (int first = 0; first < whole; first += kRun) {
    F32 sum{};
    const int end = std::min(whole, first + kRun);
#pragma GCC unroll 2
    for (int i = first; i < end; i += kLanes) sum += term(load(&values[i]), i, kLanes);
    total += sum_of_lanes(sum);
  }
  if (whole == size) return total;
  return total + sum_of_lanes(term(load_up_to(&values[whole], size - whole, NAN), whole, size - whole));
}

inline double weigh(std::span<const float> logits, float floor, float largest, float coldness,
                    float* weights) {
  const float rate = std::min(coldness * std::numbers::log2e_v<float>, FLT_MAX);
  return sum_over(logits, [=](F32 some, int first, int count) {
    const F32 weight = some >= floor ? exp2((some - largest) * rate) : F32{};
    if (weights != nullptr) store_up_to(weights + first, count, weight);
    return weight;
  });
}

inline double weigh_depths(std::span<float> logits, float largest, float coldness) {
  return sum_over(logits, [=](F32 some, int first, int count) {
    const F32 depth = (largest - some) * coldness;
    const I32 counts = depth < INFINITY;
    const F32 weight = counts ? exp(-depth) : F32{};
    store_up_to(&logits[first], count, weight);
    return counts ? weight * depth : F32{};
  });
}

inline double count_from(std::span<const float> values, float floor) {
  return sum_over(values, [=](F32 some, int, int) { return some >= floor ? splat(1) : F32{}; });
}

inline double sum_from(std::span<const float> values, float floor) {
  return sum_over(values, [=](F32 some, int, int) { return some >= floor ? some : F32{}; });
}

inline int find_from(std::span<const float> values, float floor) {
  const int size = static_cast<int>(values.size());
  int i = 0;
  while (i + kLanes <= size && !any(load(&values[i]) >= floor)) i += kLanes;
  while (i < size && !(values[i] >= floor)) ++i;
  return i;
}

inline ValueRange keep_between(std::span<const float> values, float floor, float ceiling, float* kept) {
  const int size = static_cast<int>(values.size());
  size_t count = 0;
  for (int i = 0; i < size; i += kLanes) {
    const F32 some = load_up_to(&values[i], size - i, NAN);
    count += store_selected(kept + count, some, min(splat(ceiling), max(splat(floor), some)) == some);
  }
  return range_of({kept, count});
}

}  // namespace treadle::cpu::TREADLE_ISA
