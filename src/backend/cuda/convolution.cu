#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/recurrent.h"
#include "core/arithmetic.h"

// A thread takes one channel through a run of rows. A span's first run alone touches its state, which is
// [taps - 1][channels] with the newest first. The other runs start on multiples of kRunRows.

namespace treadle::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMaxTaps = 8;
constexpr int kRunRows = 32;
constexpr int kInFlight = 8;

__global__ void convolve(const __grid_constant__ ConvolutionOp op) {
  admit_next_kernel();
  const Batch& batch = op.batch;
  const int channels = op.input.cols;
  const int channel = min(blockIdx.y * kThreads + threadIdx.x, channels);
  const bool leads = blockIdx.x < batch.span_count;
  const int aligned_row = (blockIdx.x - batch.span_count) * kRunRows;
  const Span span = batch.spans[leads ? blockIdx.x : batch.span_of_row[aligned_row]];
  const int span_end = span.first_row + span.rows;
  const int lead_end = round_up(span.first_row + kMaxTaps, int{kRunRows});
  if (channel == channels || (!leads && aligned_row < lead_end)) return await_earlier_kernels();
  const int begin = leads ? span.first_row : aligned_row;
  const int end = min(span_end, leads ? lead_end : begin + kRunRows);
  float* state = reinterpret_cast<float*>(static_cast<char*>(span.state) + op.state_offset) + channel;
  float weights[kMaxTaps];  // by age
#pragma unroll
  for (int age = 0; age < kMaxTaps; ++age) {
    weights[age] = age < op.taps ? op.weights[(channel + 1) * op.taps - 1 - age] : 0;
    if (leads && age + 1 < op.taps) prefetch_line(state + age * channels);
  }
  const float bias = op.bias == nullptr ? 0 : op.bias[channel];
  await_earlier_kernels();

  const auto value_or_one = [&](const Tensor& tensor, int row) {
    return tensor.data == nullptr ? 1 : __bfloat162float(row_of<Bf16>(tensor, row)[channel]);
  };
  const auto input_at = [&](int row) {
    return value_or_one(op.input, row) * value_or_one(op.input_gate, row);
  };
  const auto load_history = [&](int row, float(&history)[kMaxTaps - 1]) {
#pragma unroll
    for (int age = 0; age < kMaxTaps - 1; ++age) {
      const int earlier = row - 1 - age;
      history[age] = 0;
      if (age + 1 >= op.taps) continue;
      if (earlier >= span.first_row) {
        history[age] = input_at(earlier);
      } else if (span.past > 0) {
        history[age] = state[(span.first_row - 1 - earlier) * channels];
      }
    }
  };
  float history[kMaxTaps - 1];
  load_history(begin, history);
  for (int first = begin; first < end; first += kInFlight) {
    float inputs[kInFlight];
    float gates[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      inputs[i] = input_at(min(first + i, end - 1));
      gates[i] = value_or_one(op.output_gate, min(first + i, end - 1));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i >= end) break;
      float sum = fmaf(weights[0], inputs[i], bias);
#pragma unroll
      for (int age = kMaxTaps - 1; age > 0; --age) {
        if (age < op.taps) sum = fmaf(weights[age], history[age - 1], sum);
        history[age - 1] = age > 1 ? history[age - 2] : inputs[i];
      }
      if (op.activation == Activation::silu) sum = __fmul_rn(sum, sigmoid(sum));
      row_of<Bf16>(op.output, first + i)[channel] = __float2bfloat16(sum * gates[i]);
    }
  }
  if (!leads || span.tentative == span.rows) return;
  if (const int lasting_end = span_end - span.tentative; lasting_end != end)
    load_history(lasting_end, history);
#pragma unroll
  for (int age = 0; age < kMaxTaps - 1; ++age) {
    if (age + 1 < op.taps) state[age * channels] = history[age];
  }
}

}  // namespace

void convolution(Device& device, const ConvolutionOp& op) {
  if (try_convolution_step(device, op)) return;
  const int later_runs = op.batch.max_span_rows <= kMaxTaps ? 0 : divide_up(op.batch.rows, kRunRows);
  device.launch(convolve,
                {dim3(op.batch.span_count + later_runs, divide_up(op.input.cols, kThreads)), kThreads}, op);
}

}  // namespace treadle::cuda
