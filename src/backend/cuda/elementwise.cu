#include <algorithm>

#include "backend/cuda/elementwise.h"
#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/octets.cuh"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kMaxThreads = 384;
constexpr int kInFlight = 8;

/// A block takes a run of columns of one row.
struct Arguments {
  ElementwiseOp op;
  int run;
  bool repeats_weight;
};

using Values = float[kInFlight];

/// Each choice is made once for all of a thread's values, so that their loads and arithmetic overlap.
__device__ void activate_all(Activation activation, const Xielu& xielu, Values& values) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (float& value : values) value = function(value);
  };
  if (activation == Activation::sigmoid) {
    apply([](float x) { return sigmoid(x); });
  } else if (activation == Activation::tanh) {
    apply([](float x) { return tanhf(x); });
  } else if (activation == Activation::xielu) {
    apply([&](float x) {
      return xielu.beta * x +
             (x > 0 ? xielu.positive * x * x : (expm1f(fminf(x, xielu.epsilon)) - x) * xielu.negative);
    });
  } else if (activation != Activation::none) {
    apply([&](float x) { return activate(activation, x); });
  }
}

template <typename T>
__device__ void load_all(const T* source, int first, int end, Values& values) {
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    const int column = first + i * blockDim.x;
    values[i] = column < end ? static_cast<float>(source[column]) : 0;
  }
}

__device__ void load_all(const Tensor& tensor, int first, int end, Values& values) {
  if (tensor.dtype == DType::f32) return load_all(row_of<float>(tensor, blockIdx.x), first, end, values);
  load_all(row_of<Bf16>(tensor, blockIdx.x), first, end, values);
}

// So few registers fit beside two blocks of a decode kernel.
__global__ void __maxnreg__(48) transform(const __grid_constant__ Arguments args) {
  __shared__ float exchange[kMaxThreads / kWarp];
  const ElementwiseOp& op = args.op;
  const int begin = blockIdx.y * args.run;
  const int end = min(begin + args.run, op.input.cols);
  const int stride = kInFlight * blockDim.x;
  const bool normalizes = op.norm.kind != Norm::Kind::none;
  const float* weight = op.norm.weight - (args.repeats_weight ? begin : 0);
  admit_next_kernel();
  if (const int column = begin + 32 * threadIdx.x; normalizes && column < end) prefetch_line(weight + column);
  await_earlier_kernels();

  Values values;
  Values others;
  float factor = op.input_scale;
  float mean = 0;
  const auto average = [&](auto add) {
    float sum = 0;
    for (int first = begin + threadIdx.x; first < end; first += stride) {
      load_all(op.input, first, end, values);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * blockDim.x < end) sum = add(values[i], sum);
      }
    }
    return reduce_block(sum, 0.0F, exchange, Sum{}) / static_cast<float>(args.run);
  };
  if (op.norm.kind == Norm::Kind::layer) mean = average(Sum{});
  if (normalizes) {
    const float variance =
        average([&](float value, float sum) { return fmaf(value - mean, value - mean, sum); });
    factor *= rsqrtf(variance + op.norm.epsilon);
  }
  const float scale = op.row_scales == nullptr ? op.scale : op.scale * op.row_scales[blockIdx.x];
  const auto merge = [&](auto function) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) values[i] = function(values[i], others[i]);
  };
  for (int first = begin + threadIdx.x; first < end; first += stride) {
    load_all(op.input, first, end, values);
    if (normalizes) load_all(weight, first, end, others);
    merge([&](float value, float other) { return (value - mean) * factor * (normalizes ? other : 1); });
    if (op.norm.bias != nullptr) {
      load_all(op.norm.bias, first, end, others);
      merge([&](float value, float bias) { return fmaf(bias, op.input_scale, value); });
    }
    activate_all(op.activation, op.xielu, values);
    if (op.gate.data != nullptr) {
      load_all(op.gate, first, end, others);
      activate_all(op.gate_activation, op.xielu, others);
      merge([](float value, float gate) { return value * gate; });
    }
    if (op.accumulate) load_all(op.output, first, end, others);
    merge([&](float value, float old) {
      value *= scale;
      value = value < op.lowest ? op.lowest : value > op.highest ? op.highest : value;
      return op.accumulate ? (value + old) * op.sum_scale : value;
    });
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (const int column = first + i * blockDim.x; column < end)
        store_value(op.output, blockIdx.x, column, values[i]);
    }
  }
}

constexpr int kGateThreads = 128;

/// Attention's gate. In a decode step `transform` would spend most of its time on fetching its own code.
__global__ void __maxnreg__(32) apply_sigmoid_gate(const __grid_constant__ ElementwiseOp op) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = (blockIdx.y * kGateThreads + threadIdx.x) * Octet::kSize;
  if (column >= op.input.cols) return;
  const auto octet_of = [&](const Tensor& tensor) {
    return reinterpret_cast<uint4*>(row_of<Bf16>(tensor, blockIdx.x) + column);
  };
  Octet octet = Octet::unpack(*octet_of(op.input));
  const Octet gates = Octet::unpack(*octet_of(op.gate));
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) octet.values[i] *= sigmoid(gates.values[i]);
  *octet_of(op.output) = octet.packed();
}

bool is_only_a_sigmoid_gate(const ElementwiseOp& op) {
  const auto has_octets = [](const Tensor& tensor) {
    return tensor && tensor.dtype == DType::bf16 &&
           reinterpret_cast<uintptr_t>(tensor.data) % sizeof(uint4) == 0 && tensor.cols % Octet::kSize == 0 &&
           tensor.stride % Octet::kSize == 0;
  };
  return op.gate_activation == Activation::sigmoid && has_octets(op.input) && has_octets(op.gate) &&
         has_octets(op.output) && op.norm.kind == Norm::Kind::none && op.activation == Activation::none &&
         op.input_scale == 1 && op.scale == 1 && op.row_scales == nullptr && !op.accumulate &&
         op.lowest == -INFINITY && op.highest == INFINITY;
}

template <typename T>
__global__ void gather_rows(const __grid_constant__ GatherOp op) {
  admit_next_kernel();
  await_earlier_kernels();
  const int source = op.rows[blockIdx.x];
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  if (column >= op.output.cols) return;
  static_cast<T*>(op.output.data)[size_t{blockIdx.x} * op.output.stride + column] =
      source < 0
          ? T{}
          : static_cast<const T*>(op.input.data)[static_cast<size_t>(source) * op.input.stride + column];
}

}  // namespace

void gather(Device& device, const GatherOp& op) {
  const int threads = std::min(256, round_up(op.output.cols, kWarp));
  device.launch(size_of(op.output.dtype) == 4 ? gather_rows<uint32_t> : gather_rows<uint16_t>,
                {dim3(op.output.rows, divide_up(op.output.cols, threads)), threads}, op);
}

void elementwise(Device& device, const ElementwiseOp& op, bool repeats_weight) {
  constexpr int kFreeRun = 128 * kInFlight;
  const int cols = op.input.cols;
  if (is_only_a_sigmoid_gate(op)) {
    return device.launch(apply_sigmoid_gate,
                         {dim3(op.input.rows, divide_up(cols, kGateThreads * Octet::kSize)), kGateThreads},
                         op);
  }
  const int run = op.norm.kind == Norm::Kind::none ? kFreeRun : op.norm_width > 0 ? op.norm_width : cols;
  const int threads = std::min(kMaxThreads, round_up(divide_up(run, kInFlight), kWarp));
  device.launch(transform, {dim3(op.input.rows, divide_up(cols, run)), threads}, {op, run, repeats_weight});
}

}  // namespace treadle::cuda
