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

inline void stage_floats(const WeightFormat& /*format*/, std::span<const float> row, std::byte* tile,
                         int height, int slot) {
  const float* input = row.data();
  const int count = static_cast<int>(row.size());
  float* target = reinterpret_cast<float*>(tile) + slot * kDenseColumns;
  for (int first = 0; first < count; first += kDenseColumns, target += height * kDenseColumns) {
    for (int i = 0; i < kDenseColumns; i += kLanes) {
      store(target + i, load_up_to(input + first + i, count - first - i));
    }
  }
}

/// Compared as integers, a NaN is the largest magnitude, and so reaches the output through the scale.
TREADLE_INLINE float largest_magnitude(const float* values, int count) {
  I32 magnitudes = as<I32>(splat(1e-20F));
  for (int i = 0; i < count; i += kLanes) magnitudes = max(magnitudes, load<I32>(values + i) & INT32_MAX);
  return as<float>(max_of_lanes(magnitudes));
}

/// Rounds each group to int8. Tiles too high for the vector registers keep each row of a group in one piece.
template <int kSteps, int kLargest = 127>
void stage_bytes(const WeightFormat& format, std::span<const float> row, std::byte* tile, int height,
                 int slot) {
  constexpr int kColumns = kSteps * kStepColumns;
  const int group = format.group_size;
  const int row_stride = height > kTileRows ? group : kColumns;
  const int unit_stride = height > kTileRows ? kColumns : height * kColumns;
  for (const float* input = row.data(); input < row.data() + row.size();
       input += group, tile += height * (group + kStagedFactorBytes)) {
    const float largest = largest_magnitude(input, group);
    const F32 inverse = splat(kLargest / largest);
    F32 sum{};
    std::byte* target = tile + slot * row_stride;
    for (int first = 0; first < group; first += kColumns, target += unit_stride) {
      TREADLE_UNROLL
      for (int i = 0; i < kColumns; i += kLanes) {
        const F32 rounded = fma(load(input + first + i), inverse, splat(kRounder));
        store_low_bytes(target + i, as<U32>(rounded));
        sum += rounded - kRounder;
      }
    }
    const float scale = largest * (1.F / kLargest);
    auto* factors = reinterpret_cast<float*>(tile + height * group);
    factors[slot] = scale;
    factors[height + slot] = scale * sum_of_lanes(sum);
  }
}

template <int kLargest = 127>
void remainder_of_bytes(const WeightFormat& format, std::span<const float> row, float* lost) {
  for (size_t first = 0; first < row.size(); first += format.group_size) {
    const float largest = largest_magnitude(&row[first], format.group_size);
    for (size_t i = first; i < first + format.group_size; i += kLanes) {
      const F32 code = fma(load(&row[i]), splat(kLargest / largest), splat(kRounder)) - kRounder;
      store(lost + i, load(&row[i]) - code * (largest * (1.F / kLargest)));
    }
  }
}

/// Asks early for the lines that `finish` will write, which lie too far apart for the processor to guess.
/// Other cores have read them, so they are asked for to be owned.
TREADLE_INLINE void prefetch_output(const Tensor& output, int first_row, int end_row) {
  for (int row = first_row; row < std::min(end_row, output.rows); ++row) {
    TREADLE_UNROLL
    for (int i = 0; i < kPanelOutputs; i += kCacheLine / sizeof(float))
      __builtin_prefetch(output.row<float>(row) + i, 1);
  }
}

/// For a whole panel without biases, as most are. With few rows, the checks of the general form would cost
/// more than its arithmetic. `result(index)` gives the vector that starts at that one of the sums.
template <typename Result>
TREADLE_INLINE void finish_whole_panel(const Epilogue& epilogue, int first_row, int end_row, Result result) {
  const Tensor output = epilogue.output;
  const bool accumulate = epilogue.accumulate;
  for (int row = first_row; row < std::min(end_row, output.rows); ++row) {
    auto* target = output.row<float>(row);
    TREADLE_UNROLL
    for (int i = 0; i < kPanelOutputs; i += kLanes) {
      const F32 value = result(row * kPanelOutputs + i);
      store(target + i, accumulate ? load(target + i) + value : value);
    }
  }
}

inline void finish_any_panel(const Epilogue& epilogue, const float* sums, int first_row, int end_row) {
  const auto [bias, activation, limit, gate_sums, gate_bias, output, accumulate] = epilogue;
  for (int row = first_row; row < std::min(end_row, output.rows); ++row) {
    for (int i = 0; i < output.cols; i += kLanes) {
      const int count = output.cols - i;
      F32 value = load(sums + row * kPanelOutputs + i);
      if (bias != nullptr) value += load_up_to(bias + i, count);
      if (gate_sums == nullptr) {
        value = activate(activation, value);
      } else {
        F32 gate = load(gate_sums + row * kPanelOutputs + i);
        if (gate_bias != nullptr) gate += load_up_to(gate_bias + i, count);
        value = activation == Activation::clamped_swiglu ? clamped_swiglu(gate, value, limit)
                                                         : value * activate(activation, gate);
      }
      float* target = output.row<float>(row) + i;
      store_up_to(target, count, accumulate ? load_up_to(target, count) + value : value);
    }
  }
}

inline void finish(const Epilogue& epilogue, const float* sums, int first_row, int end_row) {
  const bool whole =
      epilogue.output.cols == kPanelOutputs && epilogue.bias == nullptr && epilogue.gate_bias == nullptr;
  const float* gates = epilogue.gate_sums;
  if (whole && gates == nullptr && epilogue.activation == Activation::none) {
    finish_whole_panel(
        epilogue, first_row, end_row, [&](int i) __attribute__((always_inline)) { return load(sums + i); });
  } else if (whole && gates != nullptr && epilogue.activation == Activation::silu) {
    finish_whole_panel(
        epilogue, first_row, end_row, [&](int i) __attribute__((always_inline)) {
          return load(sums + i) * activate(Activation::silu, load(gates + i));
        });
  } else {
    finish_any_panel(epilogue, sums, first_row, end_row);
  }
}

}  // namespace treadle::cpu::TREADLE_ISA
