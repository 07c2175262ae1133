#pragma once

#include "backend/cuda/linear.h"
#include "backend/cuda/primitives.cuh"

// Sums come in pairs: pair p belongs to packed rows 2p and 2p + 1.

namespace treadle::cuda {

/// SiLU and the tanh form of GELU are both x * sigmoid(x * (linear + cubic * x^2)).
class SigmoidGate {
 public:
  __device__ explicit SigmoidGate(Activation activation)
      : linear_(-kLog2E * (activation == Activation::silu ? 1 : 1.5957691216F)),
        cubic_(activation == Activation::silu ? 0 : -kLog2E * 0.0713548163F) {}

  __device__ static bool covers(Activation activation) {
    return activation == Activation::silu || activation == Activation::gelu_tanh;
  }

  __device__ float operator()(float x) const {
    return __fdividef(x, 1 + fast_exp2(x * fmaf(cubic_ * x, x, linear_)));
  }

 private:
  float linear_;
  float cubic_;
};

__device__ inline float activate(Activation activation, float x) {
  if (activation == Activation::none) return x;
  return SigmoidGate::covers(activation) ? SigmoidGate(activation)(x) : x / 2 * (1 + erff(x * 0.70710678F));
}

__device__ inline float2 pair_bias(const Epilogue& epilogue, int pair) {
  if (epilogue.bias == nullptr) return {};
  const int last = epilogue.output.cols - 1;
  if (epilogue.gated) return {epilogue.bias[min(pair, last)], epilogue.bias[last + 1 + min(pair, last)]};
  return {epilogue.bias[min(2 * pair, last)], epilogue.bias[min(2 * pair + 1, last)]};
}

__device__ inline void write_output(const Epilogue& epilogue, int row, int column, float value) {
  const Tensor& output = epilogue.output;
  if (column >= output.cols) return;
  const size_t index = static_cast<size_t>(row) * output.stride + column;
  if (epilogue.accumulate) {
    // Each element gets one addition, so the order is fixed; the atomic only saves waiting for a load.
    atomicAdd(static_cast<float*>(output.data) + index, value);
  } else if (output.dtype == DType::f32) {
    static_cast<float*>(output.data)[index] = value;
  } else {
    static_cast<Bf16*>(output.data)[index] = __float2bfloat16(value);
  }
}

/// `sums` include the bias.
__device__ inline void finish_pair(const Epilogue& epilogue, int row, int pair, float2 sums) {
  const float first = activate(epilogue.activation, sums.x);
  if (epilogue.gated) return write_output(epilogue, row, pair, first * sums.y);
  write_output(epilogue, row, 2 * pair, first);
  write_output(epilogue, row, 2 * pair + 1, activate(epilogue.activation, sums.y));
}

}  // namespace treadle::cuda
