#include <algorithm>
#include <cmath>

#include "backend/reference/ops.h"

namespace treadle::reference {
namespace {

/// The `part`-th run of `size` floats in a span's state, cleared if the sequence is new.
float* state_of(const Span& span, size_t offset, size_t part, size_t size) {
  float* state = reinterpret_cast<float*>(static_cast<char*>(span.state) + offset) + part * size;
  if (span.past == 0) std::fill_n(state, size, 0.0F);
  return state;
}

std::vector<float> copy_of_head(const Tensor& tensor, int row, int head, int dim) {
  const float* values = head_of(tensor, row, head, dim);
  return {values, values + dim};
}

std::vector<float> unit_head(const Tensor& tensor, int row, int head, int dim) {
  std::vector<float> values = copy_of_head(tensor, row, head, dim);
  const float length = std::sqrt(dot(values.data(), values.data(), dim) + 1e-6F);
  for (float& value : values) value /= length;
  return values;
}

float softplus(float value) {
  return value > 20 ? value : std::log1p(std::exp(value));
}

void delta_step(const DeltaRuleOp& op, int row, int head, float* state) {
  const int key_head = head / (op.value_heads / op.key_heads);
  const std::vector<float> query = unit_head(op.queries, row, key_head, op.key_dim);
  const std::vector<float> key = unit_head(op.keys, row, key_head, op.key_dim);
  const float decay =
      std::exp(-op.decay_rate[head] * softplus(op.decay_input.row<float>(row)[head] + op.decay_bias[head]));
  const float strength = activate(Activation::sigmoid, op.strength_input.row<float>(row)[head]);
  const float* value = head_of(op.values, row, head, op.value_dim);
  float* output = head_of(op.output, row, head, op.value_dim);
  for (int i = 0; i < op.value_dim; ++i, state += op.key_dim) {
    for (int j = 0; j < op.key_dim; ++j) state[j] *= decay;
    const float correction = strength * (value[i] - dot(state, key.data(), op.key_dim));
    for (int j = 0; j < op.key_dim; ++j) state[j] += correction * key[j];
    output[i] = dot(state, query.data(), op.key_dim) / std::sqrt(static_cast<float>(op.key_dim));
  }
  normalize(op.output_norm, output, op.value_dim);
  for (int i = 0; i < op.value_dim; ++i)
    output[i] *= activate(Activation::silu, head_of(op.gate, row, head, op.value_dim)[i]);
}

void linear_attention_step(const LinearAttentionOp& op, int row, int head, float* state) {
  const int dim = op.head_dim;
  std::vector<float> query = copy_of_head(op.queries, row, head, dim);
  std::vector<float> key = copy_of_head(op.keys, row, head, dim);
  normalize(op.query_norm, query.data(), dim);
  normalize(op.key_norm, key.data(), dim);
  rotate(op.rope, op.batch, row, query.data());
  rotate(op.rope, op.batch, row, key.data());
  const float* value = head_of(op.values, row, head, dim);
  for (int i = 0; i < dim; ++i, state += dim) {
    for (int j = 0; j < dim; ++j) state[j] = op.decay[head] * state[j] + value[i] * key[j];
    head_of(op.output, row, head, dim)[i] = dot(state, query.data(), dim) * op.scale;
  }
}

template <typename Op>
void run_heads(const Op& op, int heads, size_t state_size, ThreadPool& pool,
               void (*step)(const Op&, int, int, float*)) {
  pool.run(op.batch.span_count * heads, [&](int task, int) {
    const Span& span = op.batch.spans[task / heads];
    float* state = state_of(span, op.state_offset, task % heads, state_size);
    std::vector<float> passing;
    for (int index = 0; index < span.rows; ++index) {
      if (index == span.rows - span.tentative) {
        passing.assign(state, state + state_size);
        state = passing.data();
      }
      step(op, span.first_row + index, task % heads, state);
    }
  });
}

}  // namespace

void convolution(const ConvolutionOp& op) {
  const auto value_or_one = [](const Tensor& tensor, int row, int channel) {
    return tensor ? tensor.row<float>(row)[channel] : 1;
  };
  for (const Span& span : std::span(op.batch.spans, op.batch.span_count)) {
    for (int channel = 0; channel < op.input.cols; ++channel) {
      float* state = state_of(span, op.state_offset, channel, op.taps - 1);
      std::vector<float> history(state, state + op.taps - 1);
      for (int row = span.first_row; row < span.first_row + span.rows; ++row) {
        history.push_back(op.input.row<float>(row)[channel] * value_or_one(op.input_gate, row, channel));
        const float sum = dot(&history[history.size() - op.taps],
                              op.weights + static_cast<size_t>(channel) * op.taps, op.taps);
        op.output.row<float>(row)[channel] =
            activate(op.activation, sum + (op.bias == nullptr ? 0 : op.bias[channel])) *
            value_or_one(op.output_gate, row, channel);
      }
      std::copy_n(history.end() - span.tentative - (op.taps - 1), op.taps - 1, state);
    }
  }
}

void delta_rule(const DeltaRuleOp& op, ThreadPool& pool) {
  run_heads(op, op.value_heads, static_cast<size_t>(op.key_dim) * op.value_dim, pool, delta_step);
}

void linear_attention(const LinearAttentionOp& op, ThreadPool& pool) {
  run_heads(op, op.heads, static_cast<size_t>(op.head_dim) * op.head_dim, pool, linear_attention_step);
}

}  // namespace treadle::reference
