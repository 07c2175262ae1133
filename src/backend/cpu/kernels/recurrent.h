#pragma once

#include "backend/cpu/kernels/math.h"

namespace treadle::cpu::TREADLE_ISA {

constexpr int kMaxTaps = 8;

/// Makes [tap][channel] of [channel][tap].
inline void transpose_taps(const float* weights, int taps, int channels,
                           float (*by_tap)[kConvolvedChannels]) {
  const int whole = channels / kLanes * kLanes;
  for (int i = 0; i < whole; i += kLanes) {
    for (int tap = 0; tap < taps; ++tap) {
      prefetch<1>(weights + (channels + i) * taps + tap * kLanes);
      store(by_tap[tap] + i,
            look_up(weights + i * taps, kLanes * taps, as<U32>(lane_numbers() * taps + tap)));
    }
  }
  for (int i = whole; i < round_up(channels, kLanes); ++i) {
    for (int tap = 0; tap < taps; ++tap) by_tap[tap][i] = i < channels ? weights[i * taps + tap] : 0;
  }
}

/// The state of these channels is [earlier row][channel].
inline void convolve(const ConvolutionOp& op, const Span& span, int first, int channels) {
  const int earlier = op.taps - 1;
  alignas(kCacheLine) float weights[kMaxTaps][kConvolvedChannels];
  transpose_taps(op.weights + first * op.taps, op.taps, channels, weights);
  float* state =
      reinterpret_cast<float*>(static_cast<std::byte*>(span.state) + op.state_offset) + first * earlier;
  if (span.past == 0) std::memset(state, 0, sizeof(float) * channels * earlier);
  alignas(kCacheLine) float passing[(kMaxTaps - 1) * kConvolvedChannels];
  const int end = span.first_row + span.rows;
  for (int row = span.first_row; row < end; ++row) {
    if (row == end - span.tentative)
      state = static_cast<float*>(std::memcpy(passing, state, sizeof(float) * channels * earlier));
    for (int i = 0; i < channels; i += kLanes) {
      const int count = channels - i;
      const int channel = first + i;
      // Rows lie too far apart for the processor to guess the next.
      prefetch<1>(op.input.row<float>(row + 2) + channel);
      prefetch<1>(op.output.row<float>(row + 2) + channel);
      F32 later = load_up_to(op.input.row<float>(row) + channel, count);
      if (op.input_gate) later *= load_up_to(op.input_gate.row<float>(row) + channel, count);
      F32 sum = later * load(weights[earlier] + i);
      for (int tap = earlier - 1; tap >= 0; --tap) {
        float* kept = state + tap * channels + i;
        if (row == span.first_row) prefetch<1>(kept + earlier * channels);
        const F32 value = load_up_to(kept, count);
        store_up_to(kept, count, later);
        sum = fma(value, load(weights[tap] + i), sum);
        later = value;
      }
      if (op.bias != nullptr) sum += load_up_to(op.bias + channel, count);
      sum = activate(op.activation, sum);
      if (op.output_gate) sum *= load_up_to(op.output_gate.row<float>(row) + channel, count);
      store_up_to(op.output.row<float>(row) + channel, count, sum);
    }
  }
}

/// All steps for kVectors of the value's dimensions. Their state is [key dimension][value dimension], so no
/// sum crosses lanes, and it stays in the cache from step to step.
template <int kVectors>
void recur_columns(const Recurrence& recurrence, int first) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr int kRowsAhead = 8;
  const int depth = recurrence.key_dim;
  float* state = recurrence.state + first * depth;
  const std::span<const RecurrentStep> steps = recurrence.steps;
  // S k, which each step computes for the next while it has the state in hand.
  F32 recalled[kVectors] = {};
  for (int j = 0; recurrence.delta_rule && j < depth; ++j) {
    prefetch<4 * kWidth>(state + (j + kRowsAhead) * kWidth);
    TREADLE_UNROLL
    for (int part = 0; part < kVectors; ++part)
      recalled[part] = fma(load(state + j * kWidth + part * kLanes), splat(steps[0].key[j]), recalled[part]);
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    const RecurrentStep step = steps[index];
    const bool last = index + 1 == steps.size();
    const float* next_key = recurrence.delta_rule && !last ? steps[index + 1].key : nullptr;
    F32 updates[kVectors];
    TREADLE_UNROLL
    for (int part = 0; part < kVectors; ++part) {
      const F32 error =
          load(step.value + first + part * kLanes) - recalled[part] * (step.decay * step.key_scale);
      updates[part] = error * (step.strength * step.key_scale);
      recalled[part] = F32{};
    }
    F32 outputs[kVectors] = {};
    for (int j = 0; j < depth; ++j) {
      F32 values[kVectors];
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part)
        values[part] = load(state + j * kWidth + part * kLanes) * step.decay;
      const F32 key = splat(step.key[j]);
      const F32 query = splat(step.query[j]);
      TREADLE_UNROLL
      for (int part = 0; part < kVectors; ++part) {
        values[part] = fma(updates[part], key, values[part]);
        store(state + j * kWidth + part * kLanes, values[part]);
        outputs[part] = fma(values[part], query, outputs[part]);
      }
      if (next_key != nullptr) {
        TREADLE_UNROLL
        for (int part = 0; part < kVectors; ++part)
          recalled[part] = fma(values[part], splat(next_key[j]), recalled[part]);
      } else if (last) {
        prefetch<4 * kWidth, Cache::second>(state + (depth + j) * kWidth);
      }
    }
    TREADLE_UNROLL
    for (int part = 0; part < kVectors; ++part)
      store(step.output + first + part * kLanes, outputs[part] * step.query_scale);
  }
}

inline void recur(const Recurrence& recurrence) {
  int first = 0;
  for (; first + 4 * kLanes <= recurrence.value_dim; first += 4 * kLanes) recur_columns<4>(recurrence, first);
  for (; first < recurrence.value_dim; first += kLanes) recur_columns<1>(recurrence, first);
}

}  // namespace treadle::cpu::TREADLE_ISA
