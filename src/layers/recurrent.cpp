#include "layers/recurrent.h"

#include <cmath>

#include "core/arithmetic.h"

namespace treadle {
namespace {

constexpr int kMostHeads = 4096;
constexpr int kRowAlignment = 8;  // Elements; 16 bytes or more in every activation type.

bool is_runnable_head(int head_dim) {
  return head_dim % 16 == 0 && head_dim >= 16 && head_dim <= 256;
}

DeltaRuleOp load_delta_rule(const Config& config, const Weights& weights, float epsilon, CacheLayout& cache) {
  const auto head_dim = [&](std::string_view key) {
    if (!is_runnable_head(config.size(key))) config.reject(key, "must be a multiple of 16, up to 256");
    return config.size(key);
  };
  DeltaRuleOp op{.key_heads = config.size_within("linear_num_key_heads", 1, kMostHeads),
                 .value_heads = config.size_within("linear_num_value_heads", 1, kMostHeads),
                 .key_dim = head_dim("linear_key_head_dim"),
                 .value_dim = head_dim("linear_value_head_dim")};
  if (op.value_heads % op.key_heads != 0)
    config.reject("linear_num_value_heads", "must be a multiple of linear_num_key_heads");
  std::vector<float> rates = weights.values("A_log", op.value_heads);
  for (float& rate : rates) rate = std::exp(rate);
  op.decay_rate = weights.upload(rates);
  op.decay_bias = weights.upload(weights.values("dt_bias", op.value_heads));
  op.output_norm = weights["norm"].rms_norm(op.value_dim, epsilon);
  op.state_offset = cache.add_state(DeltaRuleOp::state_bytes(op.value_heads, op.key_dim, op.value_dim));
  return op;
}

ConvolutionOp load_convolution(const Config& config, std::string_view taps_key, const Weights& weights,
                               int channels, CacheLayout& cache) {
  const int taps = config.size_within(taps_key, 2, 8);
  return {.weights = weights.upload(weights.array("weight", {channels, taps, 1})),
          .bias = weights.has("bias") ? weights.upload(weights.values("bias", channels)) : nullptr,
          .taps = taps,
          .state_offset = cache.add_state(ConvolutionOp::state_bytes(channels, taps))};
}

}  // namespace

GatedDeltaNet::GatedDeltaNet(const Config& config, const Weights& weights, CacheLayout& cache,
                             const Norm& norm, Inputs inputs)
    : rule_(load_delta_rule(config, weights, norm.epsilon, cache)),
      convolution_(
          load_convolution(config, "linear_conv_kernel_dim", weights["conv1d"], convolved_width(), cache)),
      input_(input_parts(weights, inputs), config.size("hidden_size"), {.norm = norm}),
      output_({{weights["out_proj"], config.size("hidden_size")}}, value_width(), {}) {
  convolution_.activation = Activation::silu;
  recurrence_ = cache.add_recurrence(
      {input_.outputs(), [layer = *this](Step& step, const Tensor& rows) { layer.mix(step, rows); }});
}

std::vector<Linear::Part> GatedDeltaNet::input_parts(const Weights& weights, Inputs inputs) const {
  if (inputs == Inputs::separate) {
    return {{weights["in_proj_qkv"], convolved_width()},
            {weights["in_proj_z"], value_width()},
            {weights["in_proj_b"], rule_.value_heads},
            {weights["in_proj_a"], rule_.value_heads}};
  }
  const int served = rule_.value_heads / rule_.key_heads;
  const int values = served * rule_.value_dim;
  return {{weights["in_proj_qkvz"], convolved_width() + value_width(),
           sorted_by_field(rule_.key_heads, {rule_.key_dim, rule_.key_dim, values, values})},
          {weights["in_proj_ba"], 2 * rule_.value_heads, sorted_by_field(rule_.key_heads, {served, served})}};
}

void GatedDeltaNet::operator()(Step& step, const Tensor& input, const Destination& result) const {
  const Tensor projected =
      step.activations(round_up(input_.outputs(), kRowAlignment)).slice_cols(0, input_.outputs());
  input_(step, input, {projected});
  step.log_recurrent_inputs(recurrence_, projected);
  output_(step, mix(step, projected), result);
}

Tensor GatedDeltaNet::mix(Step& step, const Tensor& projected) const {
  Columns inputs(projected);

  ConvolutionOp convolution = convolution_;
  convolution.batch = step.batch();
  convolution.input = inputs.next(convolved_width());
  convolution.output = step.activations(convolved_width());
  step.backend().convolution(convolution);

  DeltaRuleOp rule = rule_;
  Columns convolved(convolution.output);
  rule.batch = step.batch();
  rule.queries = convolved.next(key_width());
  rule.keys = convolved.next(key_width());
  rule.values = convolved.next(value_width());
  rule.gate = inputs.next(value_width());
  rule.strength_input = inputs.next(rule.value_heads);
  rule.decay_input = inputs.next(rule.value_heads);
  rule.output = step.activations(value_width());
  step.backend().delta_rule(rule);
  return rule.output;
}

ShortConvolution::ShortConvolution(const Config& config, const Weights& weights, CacheLayout& cache,
                                   const Norm& norm)
    : width_(config.size("hidden_size")),
      convolution_(load_convolution(config, "conv_L_cache", weights["conv"], width_, cache)),
      input_({{weights["in_proj"], 3 * width_}}, width_,
             {.norm = norm, .needs_bias = config.flag("conv_bias", false)}),
      output_({{weights["out_proj"], width_}}, width_, {}) {
  recurrence_ = cache.add_recurrence(
      {input_.outputs(), [layer = *this](Step& step, const Tensor& rows) { layer.mix(step, rows); }});
}

void ShortConvolution::operator()(Step& step, const Tensor& input, const Destination& result) const {
  const Tensor projected = input_(step, input);
  step.log_recurrent_inputs(recurrence_, projected);
  output_(step, mix(step, projected), result);
}

Tensor ShortConvolution::mix(Step& step, const Tensor& projected) const {
  Columns inputs(projected);
  ConvolutionOp op = convolution_;
  op.batch = step.batch();
  op.input_gate = inputs.next(width_);
  op.output_gate = inputs.next(width_);
  op.input = inputs.next(width_);
  op.output = step.activations(width_);
  step.backend().convolution(op);
  return op.output;
}

int GatedLinearAttention::head_dim_of(const Config& config) {
  const int width = config.size("hidden_size");
  const int heads = config.size("num_attention_heads");
  if (width % heads != 0 || !is_runnable_head(width / heads)) {
    config.reject("num_attention_heads",
                  "must divide hidden_size into heads whose width is a multiple of 16, up to 256");
  }
  return width / heads;
}

GatedLinearAttention::GatedLinearAttention(const Config& config, const Weights& weights, CacheLayout& cache,
                                           const Attention::Options& options,
                                           const std::vector<float>& decays)
    : width_(config.size("hidden_size")),
      attention_{.heads = config.size("num_attention_heads"),
                 .head_dim = head_dim_of(config),
                 .query_norm = options.query_norm,
                 .key_norm = options.key_norm,
                 .rope = options.rope,
                 .decay = weights.upload(decays)},
      input_({{weights[options.fused_qkv], 3 * width_}, {weights["g_proj"], width_}}, width_,
             {.norm = options.norm}),
      gating_{.norm = weights["g_norm"].rms_norm(width_, options.norm.epsilon),
              .norm_width = width_ / config.size("group_norm_size"),
              .gate_activation = Activation::sigmoid},
      output_({{weights[options.output], width_}}, width_, {}) {
  if (width_ % config.size("group_norm_size") != 0)
    config.reject("group_norm_size", "must divide hidden_size");
  attention_.scale = 1 / std::sqrt(static_cast<float>(attention_.head_dim));
  attention_.state_offset =
      cache.add_state(LinearAttentionOp::state_bytes(attention_.heads, attention_.head_dim));
  recurrence_ = cache.add_recurrence(
      {input_.outputs(), [layer = *this](Step& step, const Tensor& rows) { layer.mix(step, rows); }});
}

void GatedLinearAttention::operator()(Step& step, const Tensor& input, const Destination& result) const {
  const Tensor projected = input_(step, input);
  step.log_recurrent_inputs(recurrence_, projected);
  output_(step, mix(step, projected), result);
}

Tensor GatedLinearAttention::mix(Step& step, const Tensor& projected) const {
  Columns inputs(projected);
  LinearAttentionOp op = attention_;
  op.batch = step.batch();
  op.queries = inputs.next(width_);
  op.keys = inputs.next(width_);
  op.values = inputs.next(width_);
  op.output = step.activations(width_);
  step.backend().linear_attention(op);

  ElementwiseOp gating = gating_;
  gating.input = gating.output = op.output;
  gating.gate = inputs.next(width_);
  step.backend().elementwise(gating);
  return op.output;
}

}  // namespace treadle
