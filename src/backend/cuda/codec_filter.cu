#include "backend/cuda/codec_ops.h"
#include "backend/cuda/linear.h"
#include "backend/cuda/matrix.h"
#include "backend/cuda/octets.cuh"
#include "backend/filter_layout.h"

// A filter is the usual matmul over overlapping rows of a FilterLayout, between a kernel that lays them out
// and one that collects the results which mean something. In both, a thread takes an octet of the span
// blockIdx.y.

namespace treadle::cuda {
namespace {

constexpr int kThreads = 256;

struct Arguments {
  FilterOp op;
  Tensor phases;
  int tail_rows;     ///< Zeros after the last span, for the matmul's last rows to reach into.
  Tensor products;   ///< A row for each stride of `phases`.
  Tensor collected;  ///< The op's output, or the input of its mix.
};

struct Place {
  int row;
  int column;
};

__device__ Place own_place(int columns) {
  const unsigned index = blockIdx.x * kThreads + threadIdx.x;
  const unsigned octets = divide_up(columns, int{Octet::kSize});
  return {static_cast<int>(index / octets), static_cast<int>(index % octets * Octet::kSize)};
}

__device__ Octet load_through_snake(const Tensor& tensor, int row, int column, const float* alpha) {
  Octet octet = Octet::load(tensor, row, column);
  if (alpha == nullptr) return octet;
  const Octet alphas = Octet::load({const_cast<float*>(alpha), DType::f32, 1, tensor.cols}, 0, column);
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) {
    const float sine = __sinf(alphas.values[i] * octet.values[i]);
    octet.values[i] += __fdividef(sine * sine, alphas.values[i] + 1e-9F);
  }
  return octet;
}

__device__ Tensor history_of(const Arguments& args, const Span& span) {
  Tensor history = args.phases;
  history.data = static_cast<char*>(span.state) + args.op.filter.state_offset;
  return history;
}

__global__ void __launch_bounds__(kThreads) lay_out(const __grid_constant__ Arguments args) {
  admit_next_kernel();
  const Filter& filter = args.op.filter;
  const Span span = args.op.batch.spans[blockIdx.y];
  const FilterLayout layout(filter, span, blockIdx.y);
  const auto [row, column] = own_place(args.phases.cols);
  const int moment = layout.moment_in(row);
  await_earlier_kernels();
  if (row >= layout.rows() + (blockIdx.y + 1 == gridDim.y ? args.tail_rows : 0)) return;
  // Empty rows become zeros, since the matmul reads whole blocks, and a NaN would outlast a weight of zero.
  Octet octet;
  if (moment >= filter.history()) {
    octet =
        load_through_snake(args.op.input, span.first_row + moment - filter.history(), column, filter.alpha);
  } else if (moment >= 0 && span.past > 0) {
    octet = Octet::load(history_of(args, span), moment, column);
  }
  octet.store(args.phases, layout.first_row() + row, column);
}

/// It also renews the history, which `lay_out` could not while other threads read it.
__global__ void __launch_bounds__(kThreads) collect(const __grid_constant__ Arguments args) {
  admit_next_kernel();
  const Filter& filter = args.op.filter;
  const Span span = args.op.batch.spans[blockIdx.y];
  const FilterLayout layout(filter, span, blockIdx.y);
  await_earlier_kernels();
  if (const auto [row, column] = own_place(args.collected.cols); row * filter.stride < span.rows) {
    load_through_snake(args.products, layout.row_of(row * filter.stride) / filter.stride, column,
                       args.op.mix.alpha)
        .store(args.collected, span.first_row / filter.stride + row, column);
  }
  if (const auto [row, column] = own_place(args.phases.cols); row < filter.history())
    Octet::load(args.phases, layout.row_of(span.rows + row), column)
        .store(history_of(args, span), row, column);
}

void multiply(Device& device, const Filter& filter, const Tensor& input, const Tensor& output,
              bool accumulate) {
  multiply_tiles(device, {.weights = static_cast<const PackedMatrix*>(filter.matrix)->parts[0].weights,
                          .input = {static_cast<uint16_t*>(input.data), input.stride * filter.stride},
                          .epilogue = {.output = output, .bias = filter.bias, .accumulate = accumulate}});
}

int blocks_for(int rows, int columns) {
  return divide_up(rows * divide_up(columns, Octet::kSize), kThreads);
}

}  // namespace

Tensor Codec::take(Buffer& buffer, int rows, int cols, DType dtype) {
  if (const size_t bytes = size_of(dtype) * rows * cols; bytes > buffer.bytes()) {
    buffer = {};
    buffer = memory_.allocate(bytes + bytes / 4);
  }
  return {buffer.data(), dtype, rows, cols, cols};
}

void Codec::filter(const FilterOp& op) {
  const Filter& filter = op.filter;
  const bool mixes = op.mix.matrix != nullptr;
  const int columns = Filter::tap_columns(op.input.cols);
  const int rows = FilterLayout::all_rows(filter, op.batch);
  const int outputs = filter.matrix->outputs();
  Arguments args{.op = op, .tail_rows = filter.taps + kBlockColumns / Filter::kTapAlignment};
  args.phases = take(phases_, rows + args.tail_rows, columns, DType::bf16);
  args.products = take(products_, rows / filter.stride, outputs, mixes ? DType::bf16 : DType::f32);
  args.collected =
      mixes ? take(mixed_, op.output.rows, round_up(outputs, kBlockColumns), DType::bf16) : op.output;

  const int longest = op.batch.max_span_rows;
  const auto launch = [&](auto kernel, int blocks) {
    device_.launch(kernel, {dim3(blocks, op.batch.span_count), kThreads}, args);
  };
  launch(lay_out, blocks_for(longest + FilterLayout::spare_rows(filter) + args.tail_rows, columns));
  multiply(device_, filter, args.phases, args.products, false);
  launch(collect, std::max(blocks_for(longest / filter.stride, args.collected.cols),
                           blocks_for(filter.history(), columns)));
  if (mixes) multiply(device_, op.mix, args.collected, op.output, true);
}

}  // namespace treadle::cuda
