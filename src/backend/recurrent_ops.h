#pragma once

#include "backend/attention_op.h"

// Mixers that go through each span in order, carrying float32 state from step to step. An op's state lies at
// `state_offset` (a multiple of 256) in Span::state, in a layout of the back end's choice, and starts from
// zero in a span without a past. All tensors are of the activation type; inputs may be overwritten.

namespace treadle {

/// A causal convolution of each channel with its own taps:
/// output = activation(convolve(input * input_gate) + bias) * output_gate.
struct ConvolutionOp {
  Batch batch;
  Tensor input;
  Tensor input_gate;               ///< Optional, as are the bias and the output gate.
  const float* weights = nullptr;  ///< [channels][taps]; the last tap meets the current row.
  const float* bias = nullptr;
  int taps = 0;                              ///< 2 to 8.
  Activation activation = Activation::none;  ///< None or SiLU.
  Tensor output_gate;
  size_t state_offset = 0;
  Tensor output;  ///< Not the input.

  static size_t state_bytes(int channels, int taps) { return sizeof(float) * channels * (taps - 1); }
};

/// The gated delta rule. Each query and key is divided by sqrt(sum of squares + 1e-6), and the query also by
/// sqrt(key_dim). Value head h uses key head h / (value_heads / key_heads). For each row and value head:
///   S *= exp(-decay_rate * softplus(decay_input + decay_bias))
///   S += sigmoid(strength_input) * (v - S k) k^T
///   output = output_norm(S q) * silu(gate)
struct DeltaRuleOp {
  Batch batch;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor decay_input;  ///< One column for each value head, like the next and the two arrays.
  Tensor strength_input;
  Tensor gate;
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;  ///< Both are multiples of 16, up to 256.
  int value_dim = 0;
  const float* decay_rate = nullptr;
  const float* decay_bias = nullptr;
  Norm output_norm;  ///< RMS, over one head.
  size_t state_offset = 0;
  Tensor output;

  static size_t state_bytes(int value_heads, int key_dim, int value_dim) {
    return sizeof(float) * value_heads * key_dim * value_dim;
  }
};

/// Linear attention with a constant decay. Queries and keys are normalised and turned as in an AttentionOp;
/// then for each row and head: S = decay * S + v k^T, and output = S q * scale.
struct LinearAttentionOp {
  Batch batch;
  Tensor queries;
  Tensor keys;
  Tensor values;
  int heads = 0;
  int head_dim = 0;  ///< A multiple of 16, up to 256.
  Norm query_norm;
  Norm key_norm;
  Rope rope;
  const float* decay = nullptr;  ///< For each head.
  float scale = 1;
  size_t state_offset = 0;
  Tensor output;

  static size_t state_bytes(int heads, int head_dim) { return sizeof(float) * heads * head_dim * head_dim; }
};

}  // namespace treadle
