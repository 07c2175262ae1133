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

  static constexpr bool covers(Activation activation) {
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

__device__ inline float sigmoid(float x) {
  return __fdividef(1, 1 + fast_exp2(-kLog2E * x));
}

__device__ inline float softplus(float value) {
  return value > 20 ? value : log1pf(expf(value));
}

__device__ inline float2 pair_bias(const Epilogue& epilogue, int pair, int expert = 0) {
  if (epilogue.bias == nullptr) return {};
  const int cols = epilogue.output.cols;
  const float* bias = epilogue.bias + expert * cols;
  if (epilogue.gated) return {bias[min(pair, cols - 1)], bias[epilogue.experts * cols + min(pair, cols - 1)]};
  return {bias[min(2 * pair, cols - 1)], bias[min(2 * pair + 1, cols - 1)]};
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

inline Ending choose_ending(const Epilogue& epilogue) {
  const Tensor& output = epilogue.output;
  if (epilogue.addends) return Ending::other;
  if (epilogue.gated) {
    return SigmoidGate::covers(epilogue.activation) && output.dtype == DType::bf16 ? Ending::gate
                                                                                   : Ending::other;
  }
  const bool whole_pairs =
      output.cols % 2 == 0 && output.stride % 2 == 0 && reinterpret_cast<uintptr_t>(output.data) % 8 == 0;
  if (!whole_pairs || epilogue.activation != Activation::none) return Ending::other;
  if (epilogue.accumulate) return Ending::add;
  return output.dtype == DType::bf16 ? Ending::store : Ending::other;
}

// Predicated by hand: the compiler would branch around each value's arithmetic, and so do them one by one.

__device__ inline void store_if(bool wanted, void* target, uint16_t value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(int{wanted}),
               "l"(target), "h"(value));
}

__device__ inline void store_if(bool wanted, void* target, uint32_t value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int{wanted}),
               "l"(target), "r"(value));
}

__device__ inline void store_if(bool wanted, float* target, float first, float second) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3}; }" ::"r"(int{wanted}),
      "l"(target), "f"(first), "f"(second));
}

__device__ inline void add_pair_if(bool wanted, float* target, float first, float second) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; "
#if __CUDA_ARCH__ >= 900
      "@p red.global.add.v2.f32 [%1], {%2, %3}; }"
#else
      "@p red.global.add.f32 [%1], %2; @p red.global.add.f32 [%1 + 4], %3; }"
#endif
      ::"r"(int{wanted}),
      "l"(target), "f"(first), "f"(second));
}

/// A lane's sums of one product belong to two neighbouring lines. For a split row, this adds the second
/// line's to the first's.
__device__ inline void join_split_row(float (&sums)[4]) {
  sums[0] += sums[1];
  sums[2] += sums[3];
}

/// `sums` include the bias.
__device__ inline void finish_pair(const Epilogue& epilogue, int row, int pair, float2 sums) {
  if (const Ending ending = epilogue.ending; ending != Ending::other) {
    const Tensor& output = epilogue.output;
    const bool exists = 2 * pair < output.cols;
    add_pair_if(ending == Ending::add && exists, row_of<float>(output, row) + 2 * pair, sums.x, sums.y);
    store_if(ending == Ending::store && exists, row_of<Bf16>(output, row) + 2 * pair, pack(sums.x, sums.y));
    return store_if(ending == Ending::gate && pair < output.cols, row_of<Bf16>(output, row) + pair,
                    static_cast<uint16_t>(pack(SigmoidGate(epilogue.activation)(sums.x) * sums.y, 0)));
  }
  if (const Tensor& addends = epilogue.addends; addends.data != nullptr) {
    const float* own = row_of<float>(addends, row);
    sums = {__fadd_rn(sums.x, own[min(2 * pair, addends.cols - 1)]),
            __fadd_rn(sums.y, own[min(2 * pair + 1, addends.cols - 1)])};
  }
  if (epilogue.activation == Activation::clamped_swiglu) {
    const float gate = fminf(sums.x, epilogue.limit);
    const float value = fmaxf(-epilogue.limit, fminf(sums.y, epilogue.limit));
    return write_output(epilogue, row, pair, gate * sigmoid(1.702F * gate) * (value + 1));
  }
  const float first = activate(epilogue.activation, sums.x);
  if (epilogue.gated) return write_output(epilogue, row, pair, first * sums.y);
  write_output(epilogue, row, 2 * pair, first);
  write_output(epilogue, row, 2 * pair + 1, activate(epilogue.activation, sums.y));
}

}  // namespace treadle::cuda
