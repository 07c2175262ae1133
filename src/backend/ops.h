#pragma once

#include <cstdint>
#include <limits>

#include "core/tensor.h"

// The ops of a forward pass. Every pointer leads into the back end's memory unless it says otherwise.
// The reference back end is the definition of each.

namespace treadle {

/// Weights in a back end's own layout.
class Matrix {
 public:
  Matrix(int outputs, int inputs) : outputs_(outputs), inputs_(inputs) {}
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  virtual ~Matrix() = default;

  /// The width of a linear op's result; a gated matrix holds twice as many rows.
  int outputs() const { return outputs_; }
  int inputs() const { return inputs_; }

 private:
  int outputs_;
  int inputs_;
};

/// How the segments of a matrix combine. Each segment keeps its own weight format.
enum class Merge : uint8_t {
  concatenate,  ///< Their outputs stand side by side.
  gated,        ///< Two of equal size, giving activation(first) * second.
};

enum class Activation : uint8_t {
  none,
  silu,
  gelu,
  gelu_tanh,
  // Only in an ElementwiseOp:
  sigmoid,
  tanh,
  xielu,
  // Only in a MoeOp: g * sigmoid(1.702 g) * (u + 1), with the gate g at most the limit and u within it.
  clamped_swiglu,
};

/// positive * x^2 + beta * x above zero, and (expm1(min(x, epsilon)) - x) * negative + beta * x otherwise.
struct Xielu {
  float positive = 0;
  float negative = 0;
  float beta = 0;
  float epsilon = 0;
};

struct Norm {
  enum class Kind : uint8_t {
    none,
    rms,    ///< x / sqrt(mean(x^2) + epsilon) * weight
    layer,  ///< The same of x - mean(x), plus the bias.
  };

  Kind kind = Kind::none;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

/// One adapter's change to one segment: its weights gain b * a. Stacked experts each have their own.
struct LoraFactors {
  const float* a = nullptr;  ///< [experts][rank][inputs]
  const float* b = nullptr;  ///< [experts][rows][rank]
  int rank = 0;              ///< 0 if the adapter leaves this segment alone.
};

/// Lets each row of an op see the matrix through its own adapter. A row without one gets the very bits
/// that it would get from an op without adapters.
struct Lora {
  const LoraFactors* factors = nullptr;     ///< [adapter][segment]; null turns this off.
  const int32_t* adapter_of_row = nullptr;  ///< For each row of the op's input; -1 for none.
  int max_rank = 0;

  explicit operator bool() const { return factors != nullptr; }
};

/// A matrix and what is added to it.
struct Projection {
  const Matrix* matrix = nullptr;
  const float* bias = nullptr;  ///< One value for each row of each segment, in the order of the sources.
  Lora lora;
};

/// output[r] = table[ids[r]] * scale, or += with `accumulate`.
struct EmbedOp {
  const Matrix* table = nullptr;  ///< One segment. The same matrix may serve as a tied head.
  /// A negative id stands for `sampled[~id]`, so that a step can start before the host has seen its token.
  const int32_t* ids = nullptr;
  const int32_t* sampled = nullptr;
  float scale = 1;
  Tensor output;  ///< float32
  bool accumulate = false;
  Lora lora;
};

/// Which roundings of its inputs a product makes up for, at up to twice its arithmetic.
enum class Precision : uint8_t {
  usual,
  beyond_int8,  ///< Only that to int8, which is the coarsest.
  beyond_bf16,  ///< Inputs keep at least the 11 bits of float16.
  full,
};

/// output = activation(norm(input) * matrix^T + bias), or += with `accumulate`.
/// Either tensor is float32 or of the back end's activation type; an accumulated output is float32.
struct LinearOp {
  Tensor input;
  const int32_t* input_rows = nullptr;  ///< If set, output row r is made from input row input_rows[r].
  Norm norm;
  const Matrix* matrix = nullptr;
  const float* bias = nullptr;  ///< One value for each row of each segment, in the segments' order.
  Activation activation = Activation::none;
  Tensor output;
  bool accumulate = false;
  Lora lora;
  Precision precision = Precision::usual;
};

/// output[r] = input[rows[r]], or zeros where that is negative. Both tensors are of one type.
struct GatherOp {
  Tensor input;
  const int32_t* rows = nullptr;
  Tensor output;
};

/// With x = clamp(activation(norm(input) * input_scale) * gate_activation(gate) * scale):
/// output = x, or (output + x) * sum_scale with `accumulate`. For what is too rare to fuse into other ops.
/// Each tensor is float32 or of the activation type, and the output may be the input.
struct ElementwiseOp {
  Tensor input;
  Norm norm;           ///< Its weight and bias are as wide as the row.
  int norm_width = 0;  ///< Normalises each run of so many columns on its own; 0 for the whole row.
  float input_scale = 1;
  Activation activation = Activation::none;
  Xielu xielu;
  Tensor gate;  ///< Optional.
  Activation gate_activation = Activation::none;
  float scale = 1;
  Tensor output;
  bool accumulate = false;
  float sum_scale = 1;
  const float* row_scales = nullptr;  ///< If set, `scale` is multiplied by each row's own.
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
};

}  // namespace treadle
