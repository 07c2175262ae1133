#pragma once

#include "backend/cpu/kernels/math.h"

// Small loops in float32: the elementwise op, and the pieces of adapters and of mixing experts.

namespace treadle::cpu::TREADLE_ISA {

inline float dot(const float* left, const float* right, int count) {
  constexpr int kChains = 4;
  F32 sums[kChains] = {};
  int i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    TREADLE_UNROLL
    for (int chain = 0; chain < kChains; ++chain)
      sums[chain] = fma(load(left + i + chain * kLanes), load(right + i + chain * kLanes), sums[chain]);
  }
  F32 sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i < count; i += kLanes)
    sum = fma(load_up_to(left + i, count - i), load_up_to(right + i, count - i), sum);
  return sum_of_lanes(sum);
}

inline void add_scaled(float* sums, const float* values, float scale, int count) {
  for (int i = 0; i < count; i += kLanes)
    store_up_to(sums + i, count - i,
                fma(load_up_to(values + i, count - i), splat(scale), load_up_to(sums + i, count - i)));
}

/// Transposes a few ranks at a time, so that the outputs lie in lanes as the sums do.
inline void add_lora(const LoraProduct& product) {
  constexpr int kRanks = 32;
  alignas(kCacheLine) float columns[kRanks][kPanelOutputs];
  for (int first = 0; first < product.rank; first += kRanks) {
    const int ranks = std::min(kRanks, product.rank - first);
    for (int output = 0; output < kPanelOutputs; ++output) {
      const float* b = product.b + std::min(output, product.outputs - 1) * product.rank + first;
      prefetch<kRanks * sizeof(float)>(b + kPanelOutputs * product.rank);
#pragma GCC unroll 4
      for (int rank = 0; rank < ranks; ++rank) columns[rank][output] = b[rank];
    }
    for (int row = 0; row < product.narrow.rows; ++row) {
      const float* narrow = product.narrow.row<float>(row) + first;
      float* sums = product.sums + row * kPanelOutputs;
      F32 low = load(sums);
      F32 high = load(sums + kLanes);
      for (int rank = 0; rank < ranks; ++rank) {
        low = fma(load(columns[rank]), splat(narrow[rank]), low);
        high = fma(load(columns[rank] + kLanes), splat(narrow[rank]), high);
      }
      store(sums, low);
      store(sums + kLanes, high);
    }
  }
}

TREADLE_INLINE F32 xielu(const Xielu& shape, F32 x) {
  const F32 below = (exp(min(splat(shape.epsilon), x)) - 1.F - x) * shape.negative;
  return fma(x, splat(shape.beta), x > 0.F ? x * x * shape.positive : below);
}

/// What a norm subtracts, and what it then divides by.
inline std::pair<float, float> moments(const Norm& norm, const float* input, int count) {
  if (norm.kind == Norm::Kind::none) return {0, 1};
  const auto size = static_cast<float>(count);
  if (norm.kind == Norm::Kind::rms) return {0, std::sqrt(dot(input, input, count) / size + norm.epsilon)};
  F32 sum{};
  for (int i = 0; i < count; i += kLanes) sum += load_up_to(input + i, count - i);
  const float mean = sum_of_lanes(sum) / size;
  F32 squares{};
  for (int i = 0; i < count; i += kLanes) {
    const F32 centred = load_up_to(input + i, count - i, mean) - mean;
    squares += centred * centred;
  }
  return {mean, std::sqrt(sum_of_lanes(squares) / size + norm.epsilon)};
}

inline void elementwise(const ElementwiseOp& op, int row, int first, int count) {
  const float* input = op.input.row<float>(row) + first;
  const float* weight = op.norm.kind == Norm::Kind::none ? nullptr : op.norm.weight + first;
  const float* gate = op.gate ? op.gate.row<float>(row) + first : nullptr;
  float* output = op.output.row<float>(row) + first;
  const float* bias = op.norm.bias == nullptr ? nullptr : op.norm.bias + first;
  const float scale = op.row_scales == nullptr ? op.scale : op.scale * op.row_scales[row];
  const auto [mean, spread] = moments(op.norm, input, count);
  const float factor = op.input_scale / spread;
  for (int i = 0; i < count; i += kLanes) {
    const int rest = count - i;
    F32 value = (load_up_to(input + i, rest) - mean) * factor;
    if (weight != nullptr) value *= load_up_to(weight + i, rest);
    if (bias != nullptr) value += load_up_to(bias + i, rest) * op.input_scale;
    value = op.activation == Activation::xielu ? xielu(op.xielu, value) : activate(op.activation, value);
    if (gate != nullptr) value *= activate(op.gate_activation, load_up_to(gate + i, rest));
    value *= scale;
    value = value < op.lowest ? splat(op.lowest) : value;
    value = value > op.highest ? splat(op.highest) : value;
    store_up_to(output + i, rest,
                op.accumulate ? (load_up_to(output + i, rest) + value) * op.sum_scale : value);
  }
}

}  // namespace treadle::cpu::TREADLE_ISA
