#include <algorithm>

#include "backend/cuda/lora.h"
#include "backend/cuda/primitives.cuh"
#include "core/arithmetic.h"

namespace treadle::cuda {
namespace {

constexpr int kThreads = 256;

/// The work for one segment. Block x takes row x.
struct Arguments {
  Lora lora;
  AdaptedRows rows;
  int inputs;
  int segments;
  int segment;
  int outputs;
  Tensor narrow;
  Tensor addends;
  int column_step;

  __device__ static int entry(const int32_t* array, int otherwise) {
    return array == nullptr ? otherwise : array[blockIdx.x];
  }
  __device__ size_t expert() const { return entry(rows.experts, 0); }
  __device__ LoraFactors factors() const {
    const int adapter = lora.adapter_of_row[entry(rows.owners, blockIdx.x)];
    return adapter < 0 ? LoraFactors{} : lora.factors[adapter * segments + segment];
  }
};

__global__ void narrow_rows(const __grid_constant__ Arguments args) {
  __shared__ float exchange[kThreads / kWarp];
  admit_next_kernel();
  await_earlier_kernels();
  const LoraFactors factors = args.factors();
  if (blockIdx.y >= factors.rank) return;
  const ReadyRows& input = args.rows.input;
  const int row = Arguments::entry(args.rows.input_rows, blockIdx.x);
  const auto value_of = [&](int column) {
    const uint16_t* values = input.row(row) + column;
    if (input.type == DType::f16) return __half2float(__ushort_as_half(*values));
    const float rounded = unpack(*values).x;
    return input.split ? rounded + unpack(values[input.stride]).x : rounded;
  };
  const float* weights = factors.a + (args.expert() * factors.rank + blockIdx.y) * args.inputs;
  float sum = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < args.inputs; i += kThreads) sum = fmaf(weights[i], value_of(i), sum);
  sum = reduce_block(sum, 0.0F, exchange, Sum{});
  if (threadIdx.x == 0)
    row_of<float>(args.narrow, blockIdx.x)[blockIdx.y] =
        input.factors == nullptr ? sum : sum * input.factors[row];
}

__global__ void widen_rows(const __grid_constant__ Arguments args) {
  admit_next_kernel();
  await_earlier_kernels();
  const int output = blockIdx.y * kThreads + threadIdx.x;
  if (output >= args.outputs) return;
  const LoraFactors factors = args.factors();
  const float* weights = factors.b + (args.expert() * args.outputs + output) * factors.rank;
  const float* narrow = row_of<float>(args.narrow, blockIdx.x);
  float sum = -0.0F;  // which changes no bit of what it is added to
  for (int i = 0; i < factors.rank; ++i) sum = fmaf(weights[i], narrow[i], sum);
  row_of<float>(args.addends, blockIdx.x)[output * args.column_step] = sum;
}

}  // namespace

Tensor apply_adapters(Device& device, const Lora& lora, const PackedMatrix& matrix, const AdaptedRows& rows) {
  if (!lora || lora.max_rank == 0) return {};
  const int step = matrix.gated ? 2 : 1;
  const int width = matrix.outputs() * step;
  const int stride = width + lora.max_rank;
  const Tensor memory{device.scratch<float>(Scratch::addends, static_cast<size_t>(rows.rows) * stride),
                      DType::f32, rows.rows, stride, stride};
  const int segments = static_cast<int>(matrix.segment_rows.size());
  for (int segment = 0, column = 0; segment < segments; ++segment) {
    const int outputs = matrix.segment_rows[segment];
    const Arguments args{lora,
                         rows,
                         matrix.inputs(),
                         segments,
                         segment,
                         outputs,
                         memory.slice_cols(width, lora.max_rank),
                         memory.slice_cols(column, width - column),
                         step};
    device.launch(narrow_rows, {dim3(rows.rows, lora.max_rank), kThreads}, args);
    device.launch(widen_rows, {dim3(rows.rows, divide_up(outputs, kThreads)), kThreads}, args);
    column += matrix.gated ? 1 : outputs;
  }
  return memory.slice_cols(0, width);
}

}  // namespace treadle::cuda
