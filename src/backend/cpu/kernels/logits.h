#pragma once

#include "backend/cpu/kernels/math.h"

// The sampler's passes over a row of logits. A last, short vector is padded with NaN, which no test admits.

namespace treadle::cpu::TREADLE_ISA {

inline LogitRange range_of(std::span<const float> logits) {
  const int size = static_cast<int>(logits.size());
  F32 lowest = splat(INFINITY);
  F32 highest = splat(-INFINITY);
  for (int i = 0; i < size; i += kLanes) {
    const F32 values = load_up_to(&logits[i], size - i, logits[0]);
    lowest = min(values, lowest);
    highest = max(min(values, splat(INFINITY)), highest);
  }
  return {size, -max_of_lanes(-lowest), max_of_lanes(highest)};
}

inline int count_from(std::span<const float> logits, float floor) {
  const int size = static_cast<int>(logits.size());
  I32 counts{};
  for (int i = 0; i < size; i += kLanes) counts -= load_up_to(&logits[i], size - i, NAN) >= floor;
  return sum_of_lanes(counts);
}

inline double weight_from(std::span<const float> logits, float floor, Softmax softmax) {
  // Short runs are summed in float32, and skipped when nothing in them counts, as is usual behind a filter.
  constexpr int kRun = 16 * kLanes;
  const int size = static_cast<int>(logits.size());
  double total = 0;
  for (int first = 0; first < size; first += kRun) {
    const int end = std::min(size, first + kRun);
    F32 highest = splat(-INFINITY);
    for (int i = first; i < end; i += kLanes) highest = max(load_up_to(&logits[i], end - i, NAN), highest);
    if (!any(highest >= floor)) continue;
    F32 sum{};
    for (int i = first; i < end; i += kLanes) {
      const F32 values = load_up_to(&logits[i], end - i, NAN);
      sum += values >= floor ? exp((values - softmax.largest) * softmax.coldness) : F32{};
    }
    total += sum_of_lanes(sum);
  }
  return total;
}

inline int find_from(std::span<const float> logits, float floor) {
  const int size = static_cast<int>(logits.size());
  int i = 0;
  while (i + kLanes <= size && !any(load(&logits[i]) >= floor)) i += kLanes;
  while (i < size && !(logits[i] >= floor)) ++i;
  return i;
}

inline LogitRange keep_between(std::span<const float> logits, float floor, float ceiling, float* kept) {
  const int size = static_cast<int>(logits.size());
  int count = 0;
  for (int i = 0; i < size; i += kLanes) {
    const F32 values = load_up_to(&logits[i], size - i, NAN);
    count += store_selected(kept + count, values, min(splat(ceiling), max(splat(floor), values)) == values);
  }
  return range_of({kept, static_cast<size_t>(count)});
}

}  // namespace treadle::cpu::TREADLE_ISA
