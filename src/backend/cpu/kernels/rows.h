#pragma once

#include "backend/cpu/kernels/math.h"

// What a linear op does to its rows before and after the product.

namespace treadle::cpu::TREADLE_ISA {

inline void normalize(const Norm& norm, const float* input, int count, float* output) {
  float mean = 0;
  if (norm.kind == Norm::Kind::layer) {
    F32 sum{};
    for (int i = 0; i < count; i += kLanes) sum += load_up_to(input + i, count - i);
    mean = sum_of_lanes(sum) / static_cast<float>(count);
  }
  F32 squares{};
  for (int i = 0; i < count; i += kLanes) {
    const F32 centred = load_up_to(input + i, count - i, mean) - mean;
    squares += centred * centred;
  }
  const float factor = 1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(count) + norm.epsilon);
  const float* weight = norm.weight;
  const float* bias = norm.bias;
  for (int i = 0; i < count; i += kLanes) {
    F32 value = (load_up_to(input + i, count - i) - mean) * factor * load_up_to(weight + i, count - i);
    if (bias != nullptr) value += load_up_to(bias + i, count - i);
    store_up_to(output + i, count - i, value);
  }
}

inline void stage_floats(const float* input, int count, std::byte* tile, int height, int slot) {
  float* target = reinterpret_cast<float*>(tile) + slot * kDenseColumns;
  for (int first = 0; first < count; first += kDenseColumns, target += height * kDenseColumns) {
    for (int i = 0; i < kDenseColumns; i += kLanes) {
      store(target + i, load_up_to(input + first + i, count - first - i));
    }
  }
}

/// Rounds each group to int8. The tile holds kRun columns of one row side by side.
template <int kRun>
void stage_bytes(int group, const float* input, int count, std::byte* tile, int height, int slot) {
  for (const float* end = input + count; input < end; input += group, tile += height * (group + 8)) {
    // Compared as integers, a NaN is the largest magnitude, and so reaches the output through the scale.
    I32 magnitudes = as<I32>(splat(1e-20F));
    for (int i = 0; i < group; i += kLanes) magnitudes = max(magnitudes, load<I32>(input + i) & INT32_MAX);
    const auto largest = as<float>(max_of_lanes(magnitudes));
    const F32 inverse = splat(127 / largest);
    F32 sum{};
    for (int run = 0; run < group; run += kRun) {
      TREADLE_UNROLL
      for (int i = 0; i < kRun; i += kLanes) {
        const F32 rounded = fma(load(input + run + i), inverse, splat(kRounder));
        store_low_bytes(tile + run * height + slot * kRun + i, as<U32>(rounded));
        sum += rounded - kRounder;
      }
    }
    const float scale = largest * (1.F / 127);
    auto* factors = reinterpret_cast<float*>(tile + height * group);
    factors[slot] = scale;
    factors[height + slot] = scale * sum_of_lanes(sum);
  }
}

inline void stage(const WeightFormat& format, const float* input, int count, std::byte* tile, int height,
                  int slot) {
  if (format.is_dense()) return stage_floats(input, count, tile, height, slot);
  stage_bytes<kUnitColumns>(format.group_size, input, count, tile, height, slot);
}

inline void finish(const Epilogue& epilogue) {
  const auto [sums, bias, activation, gated_sums, gated_bias, output, accumulate] = epilogue;
  for (int row = 0; row < output.rows; ++row) {
    for (int i = 0; i < output.cols; i += kLanes) {
      const int count = output.cols - i;
      F32 value = load(sums + row * kPanelOutputs + i);
      if (bias != nullptr) value += load_up_to(bias + i, count);
      value = activate(activation, value);
      if (gated_sums != nullptr) {
        F32 factor = load(gated_sums + row * kPanelOutputs + i);
        if (gated_bias != nullptr) factor += load_up_to(gated_bias + i, count);
        value *= factor;
      }
      float* target = output.row<float>(row) + i;
      store_up_to(target, count, accumulate ? load_up_to(target, count) + value : value);
    }
  }
}

}  // namespace treadle::cpu::TREADLE_ISA
