#include <algorithm>

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/recurrent.h"
#include "core/arithmetic.h"

// A gated delta net's step in which every span has one row. Such kernels spend most of their time on fetching
// their own code, so these are short and straight where the general ones loop and branch.

namespace treadle::cuda {
namespace {

constexpr int kTaps = 4;
constexpr int kConvolutionThreads = 256;
constexpr int kWarpRows = 8;
constexpr int kRowLanes = kWarp / kWarpRows;
constexpr int kWidestHead = 4 * kWarp;

bool has_single_rows(const Batch& batch) {
  return batch.max_span_rows == 1 && batch.rows == batch.span_count;
}

bool has_aligned_quads(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) % sizeof(uint2) == 0 && tensor.stride % 4 == 0;
}

/// A thread takes one channel of the row blockIdx.x, with the arithmetic of the general kernel.
__global__ void __maxnreg__(32) convolve_row(const __grid_constant__ ConvolutionOp op) {
  admit_next_kernel();
  const int channels = op.input.cols;
  const int channel = blockIdx.y * kConvolutionThreads + threadIdx.x;
  if (channel >= channels) return await_earlier_kernels();
  const Span span = op.batch.spans[blockIdx.x];
  const float4 weights = reinterpret_cast<const float4*>(op.weights)[channel];
  float* state = reinterpret_cast<float*>(static_cast<char*>(span.state) + op.state_offset) + channel;
#pragma unroll
  for (int age = 0; age < kTaps - 1; ++age) prefetch_line(state + age * channels);
  await_earlier_kernels();

  float history[kTaps] = {__bfloat162float(row_of<Bf16>(op.input, blockIdx.x)[channel])};
#pragma unroll
  for (int age = 1; age < kTaps; ++age) history[age] = span.past > 0 ? state[(age - 1) * channels] : 0;
  float sum = fmaf(weights.w, history[0], 0);
  sum = fmaf(weights.z, history[1], fmaf(weights.y, history[2], fmaf(weights.x, history[3], sum)));
  row_of<Bf16>(op.output, blockIdx.x)[channel] = __float2bfloat16(__fmul_rn(sum, sigmoid(sum)));
  if (span.tentative > 0) return;
#pragma unroll
  for (int age = 0; age < kTaps - 1; ++age) state[age * channels] = history[age];
}

__device__ float4 widened(uint2 quad) {
  const float2 low = __bfloat1622float2(as_pair(quad.x));
  const float2 high = __bfloat1622float2(as_pair(quad.y));
  return {low.x, low.y, high.x, high.y};
}

__device__ float dot(float4 left, float4 right) {
  return fmaf(left.x, right.x, fmaf(left.y, right.y, fmaf(left.z, right.z, left.w * right.w)));
}

/// A warp's rows of a state times a vector. Each lane gets the product of the row lane / kRowLanes: every
/// exchange halves the rows that it still adds up.
__device__ float multiply_rows(const float4 (&rows)[kWarpRows], float4 vector) {
  float sums[kWarpRows];
#pragma unroll
  for (int row = 0; row < kWarpRows; ++row) sums[row] = dot(rows[row], vector);
#pragma unroll
  for (int half = kWarpRows / 2; half > 0; half /= 2) {
    const bool is_upper = (lane_index() & half * kRowLanes) != 0;
#pragma unroll
    for (int row = 0; row < half; ++row) {
      const float given = is_upper ? sums[row] : sums[half + row];
      sums[row] =
          (is_upper ? sums[half + row] : sums[row]) + __shfl_xor_sync(kAllLanes, given, half * kRowLanes);
    }
  }
  return reduce_lanes<1, kRowLanes / 2>(sums[0], Sum{});
}

__device__ float inverse_length(float4 vector) {
  return rsqrtf(reduce_lanes(dot(vector, vector), Sum{}) + 1e-6F);
}

/// A block takes a whole head of one row, and so can also normalise its output. A warp has kWarpRows rows of
/// the state, and each lane four of their columns.
__global__ void __maxnreg__(64) advance_head(const __grid_constant__ DeltaRuleOp op) {
  extern __shared__ float exchange[];
  admit_next_kernel();
  const int row = blockIdx.x / op.value_heads;
  const int head = blockIdx.x % op.value_heads;
  if (row >= op.batch.rows) return await_earlier_kernels();
  const Span span = op.batch.spans[row];
  const int quads = op.key_dim / 4;
  const bool has_columns = lane_index() < quads;
  const int own_value = threadIdx.x / kRowLanes;
  const int value_column = head * op.value_dim + own_value;
  const int key_column = head / (op.value_heads / op.key_heads) * op.key_dim + 4 * lane_index();
  float4* memory = reinterpret_cast<float4*>(static_cast<char*>(span.state) + op.state_offset) +
                   head * op.value_dim * quads;
  if (const int first = 8 * threadIdx.x; first < op.value_dim * quads) prefetch_line(memory + first);
  memory += threadIdx.x / kWarp * kWarpRows * quads + lane_index();
  // A row's four lanes fetch one of its four numbers each, which saves registers.
  const int member = threadIdx.x % kRowLanes;
  const Bf16* own_source = member < 2
                               ? row_of<Bf16>(member == 0 ? op.values : op.gate, row) + value_column
                               : row_of<Bf16>(member == 2 ? op.strength_input : op.decay_input, row) + head;
  const float decay_rate = op.decay_rate[head];
  const float decay_bias = op.decay_bias[head];
  prefetch_near(op.output_norm.weight + own_value);
  await_earlier_kernels();

  const auto read_quad = [&](const Tensor& tensor) {
    return has_columns ? *reinterpret_cast<const uint2*>(row_of<Bf16>(tensor, row) + key_column) : uint2{};
  };
  const uint2 stored_key = read_quad(op.keys);
  const uint2 stored_query = read_quad(op.queries);
  float4 state[kWarpRows];
#pragma unroll
  for (int i = 0; i < kWarpRows; ++i) state[i] = has_columns && span.past > 0 ? memory[i * quads] : float4{};
  const float own_number = __bfloat162float(*own_source);
  const auto number = [&](int owner) { return __shfl_sync(kAllLanes, own_number, owner, kRowLanes); };
  const float value = number(0);
  const float strength = sigmoid(number(2));
  const float decay = expf(-decay_rate * softplus(number(3) + decay_bias));

  const float4 key = widened(stored_key);
  const float key_factor = inverse_length(key);
  const float own_change = key_factor * strength * (value - decay * key_factor * multiply_rows(state, key));
  asm("" : "+l"(memory));  // or the compiler keeps the address of every row, and spills
#pragma unroll
  for (int i = 0; i < kWarpRows; ++i) {
    const float change = __shfl_sync(kAllLanes, own_change, i * kRowLanes);
    float4& own = state[i];
    own = {fmaf(change, key.x, own.x * decay), fmaf(change, key.y, own.y * decay),
           fmaf(change, key.z, own.z * decay), fmaf(change, key.w, own.w * decay)};
    if (has_columns && span.tentative == 0) memory[i * quads] = own;
  }
  const float4 query = widened(stored_query);
  const float output = multiply_rows(state, query) * inverse_length(query) * rsqrtf(op.key_dim);
  const float mean_square = __fdividef(reduce_block(output * output, 0.0F, exchange, Sum{}), blockDim.x);
  const float gate = number(1);
  if (member != 0) return;
  const float norm_weight = op.output_norm.weight[own_value];
  store_value(op.output, row, value_column,
              output * rsqrtf(mean_square + op.output_norm.epsilon) * norm_weight * gate * sigmoid(gate));
}

}  // namespace

bool try_convolution_step(Device& device, const ConvolutionOp& op) {
  if (!has_single_rows(op.batch) || op.taps != kTaps || op.activation != Activation::silu ||
      op.bias != nullptr || op.input_gate || op.output_gate)
    return false;
  device.launch(convolve_row,
                {dim3(op.batch.rows, divide_up(op.input.cols, kConvolutionThreads)), kConvolutionThreads},
                op);
  return true;
}

bool try_delta_rule_step(Device& device, const DeltaRuleOp& op) {
  // Its sums run in another order than the general kernel's.
  if (device.deterministic() || !has_single_rows(op.batch) ||
      std::max(op.key_dim, op.value_dim) > kWidestHead || !has_aligned_quads(op.keys) ||
      !has_aligned_quads(op.queries))
    return false;
  const int heads = op.batch.rows * op.value_heads;
  // While there are processors enough, it takes a decode kernel's share of every one, with work or without.
  const int shared_bytes =
      heads <= device.processors() ? device.overlapping_shared_bytes() : kWarp * sizeof(float);
  device.launch(advance_head,
                {dim3(std::max(heads, device.processors())), op.value_dim * kRowLanes, shared_bytes}, op);
  return true;
}

}  // namespace treadle::cuda
