#include "backend/cpu/recurrent.h"

#include <cmath>

namespace treadle::cpu {
namespace {

/// The rows that a part of the state serves while it is in the first-level cache.
constexpr int kChunkRows = 16;

float* head_of(const Tensor& tensor, int row, int head, int dim) {
  return tensor.row<float>(row) + static_cast<ptrdiff_t>(head) * dim;
}

float softplus(float value) {
  return value > 20 ? value : std::log1p(std::exp(value));
}

struct Heads {
  const Batch& batch;
  int count;
  int key_dim;
  int value_dim;
  size_t state_offset;
  bool delta_rule;
};

/// A task is one head of one span. `step_of(row, head)` prepares a step, and `finish(row, head)` follows it.
template <typename StepOf, typename Finish>
void run_heads(Context& context, const Heads& heads, const StepOf& step_of, const Finish& finish) {
  const size_t size = static_cast<size_t>(heads.key_dim) * heads.value_dim;
  const auto advance = [&](float* state, int head, int first, int end) {
    for (; first < end; first += kChunkRows) {
      const int rows = std::min(kChunkRows, end - first);
      RecurrentStep steps[kChunkRows];
      for (int i = 0; i < rows; ++i) steps[i] = step_of(first + i, head);
      context.kernels.recur(
          {state, heads.key_dim, heads.value_dim, heads.delta_rule, {steps, static_cast<size_t>(rows)}});
      for (int i = 0; i < rows; ++i) finish(first + i, head);
    }
  };
  // Tentative rows work on a thread's own copy of the state.
  auto* copies = reinterpret_cast<float*>(context.scratch(context.pool.size() * size * sizeof(float)));
  const int spans = heads.batch.span_count;
  // Spans vary fastest, so that every thread is dealt its share of a long one.
  context.pool.run(heads.count * spans, [&](int task, int thread) {
    const Span& span = heads.batch.spans[task % spans];
    const int head = task / spans;
    float* state =
        reinterpret_cast<float*>(static_cast<std::byte*>(span.state) + heads.state_offset) + head * size;
    if (span.past == 0) std::fill_n(state, size, 0.0F);
    const int end = span.first_row + span.rows;
    advance(state, head, span.first_row, end - span.tentative);
    if (span.tentative == 0) return;
    float* copy = copies + thread * size;
    std::copy_n(state, size, copy);
    advance(copy, head, end - span.tentative, end);
  });
}

}  // namespace

void convolution(const Context& context, const ConvolutionOp& op) {
  const int spans = op.batch.span_count;
  context.pool.run(divide_up(op.input.cols, kConvolvedChannels) * spans, [&](int task, int) {
    const int first = task / spans * kConvolvedChannels;
    context.kernels.convolve(op, op.batch.spans[task % spans], first,
                             std::min(kConvolvedChannels, op.input.cols - first));
  });
}

void delta_rule(Context& context, const DeltaRuleOp& op) {
  const KernelSet& kernels = context.kernels;
  const auto inverse_length = [&](const float* head) {
    return 1 / std::sqrt(kernels.dot(head, head, op.key_dim) + 1e-6F);
  };
  const auto step_of = [&](int row, int head) {
    const int key_head = head / (op.value_heads / op.key_heads);
    const float* query = head_of(op.queries, row, key_head, op.key_dim);
    const float* key = head_of(op.keys, row, key_head, op.key_dim);
    const float time = softplus(op.decay_input.row<float>(row)[head] + op.decay_bias[head]);
    // A smaller decay would only make slow subnormal numbers.
    const float exponent = op.decay_rate[head] * time;
    return RecurrentStep{.query = query,
                         .key = key,
                         .value = head_of(op.values, row, head, op.value_dim),
                         .output = head_of(op.output, row, head, op.value_dim),
                         .decay = exponent > 50 ? 0 : std::exp(-exponent),
                         .query_scale = inverse_length(query) / std::sqrt(static_cast<float>(op.key_dim)),
                         .key_scale = inverse_length(key),
                         .strength = 1 / (1 + std::exp(-op.strength_input.row<float>(row)[head]))};
  };
  const auto gate = [&](int row, int head) {
    const Tensor output = op.output.slice_cols(head * op.value_dim, op.value_dim);
    kernels.elementwise({.input = output,
                         .norm = op.output_norm,
                         .gate = op.gate.slice_cols(head * op.value_dim, op.value_dim),
                         .gate_activation = Activation::silu,
                         .output = output},
                        row, 0, op.value_dim);
  };
  run_heads(context, {op.batch, op.value_heads, op.key_dim, op.value_dim, op.state_offset, true}, step_of,
            gate);
}

void linear_attention(Context& context, const LinearAttentionOp& op) {
  const KernelSet& kernels = context.kernels;
  const int dim = op.head_dim;
  const auto step_of = [&](int row, int head) {
    float table[2 * kMaxHeadDim];
    kernels.rope_table(op.rope, op.batch, row, table);
    const auto prepare = [&](const Tensor& tensor, const Norm& norm) {
      float* values = head_of(tensor, row, head, dim);
      if (norm.kind != Norm::Kind::none) kernels.normalize(norm, values, dim, values);
      kernels.rotate(op.rope, table, values);
      return values;
    };
    return RecurrentStep{.query = prepare(op.queries, op.query_norm),
                         .key = prepare(op.keys, op.key_norm),
                         .value = head_of(op.values, row, head, dim),
                         .output = head_of(op.output, row, head, dim),
                         .decay = op.decay[head],
                         .query_scale = op.scale};
  };
  run_heads(context, {op.batch, op.heads, dim, dim, op.state_offset, false}, step_of, [](int, int) {});
}

}  // namespace treadle::cpu
