#include "layers/conformer.h"

#include <cmath>
#include <numbers>

#include "core/arithmetic.h"

namespace treadle {
namespace {

// Only the convolution's norms take the config's.
constexpr float kEpsilon = 1e-6F;
constexpr int kExpansion = 4;
constexpr double kLongestTimescale = 1e4;

float epsilon_of(const Config& config) {
  return static_cast<float>(config.positive("rms_norm_eps"));
}

double softplus(double value) {
  return std::max(value, 0.0) + std::log1p(std::exp(-std::abs(value)));
}

Branch feed_forward_of(const Config& config, const Weights& weights) {
  const int width = config.size("hidden_size");
  const ClippedLinear up(config, {weights["ffw_layer_1"], kExpansion * width}, width,
                         weights["pre_layer_norm"].rms_norm(width, kEpsilon));
  const ClippedLinear down(config, {weights["ffw_layer_2"], width}, kExpansion * width);
  const Activation activation = activation_of(config, "hidden_act", "silu");
  const auto run = [=](Step& step, const Tensor& input, const Destination& result) {
    const Tensor inner = up.in_float32(step, input);
    step.backend().elementwise({.input = inner, .activation = activation, .output = inner});
    down(step, inner, result);
  };
  std::vector<float> after = weights.values("post_layer_norm.weight", width);
  const auto share = static_cast<float>(config.number("residual_weight"));
  for (float& value : after) value *= share;
  return {run, weights.rms_norm(after, kEpsilon)};
}

RelativeAttentionOp attention_of(const Config& config, const Weights& weights) {
  const int width = config.size("hidden_size");
  const int heads = config.size("num_attention_heads");
  if (width % heads != 0) config.reject("num_attention_heads", "must divide hidden_size");
  const int head_dim = width / heads;
  std::vector<float> scales = weights.values("per_dim_scale", head_dim);
  for (float& value : scales)
    value = static_cast<float>(softplus(value) / std::numbers::ln2 / std::sqrt(head_dim));
  return {.head_dim = head_dim,
          .query_scales = weights.upload(scales),
          .key_scale = static_cast<float>(softplus(1) / std::numbers::ln2),
          .cap = static_cast<float>(config.positive("attention_logit_cap"))};
}

ConvolutionOp convolution_of(const Config& config, const Weights& weights) {
  const int taps = config.size_within("conv_kernel_size", 2, 8);
  return {.weights = weights.upload(weights.array("weight", {config.size("hidden_size"), taps, 1})),
          .taps = taps};
}

}  // namespace

Tensor ConformerBlock::distances(const Config& config, const Weights& weights) {
  if (config.count("attention_context_right") != 0) config.reject("attention_context_right", "must be 0");
  const int width = config.size("hidden_size");
  if (width % 2 != 0) config.reject("hidden_size", "must be even");
  const int window = config.size_within("attention_context_left", 2, RelativeAttentionOp::kMaxWindow) - 1;
  // transformers counts down from the middle of a chunk and its context, and has nothing below zero. As
  // published, that middle makes each position equal to its distance.
  const int first_position = (config.size_within("attention_chunk_size", 1, 1 << 16) + window) / 2 - window;
  const int pairs = width / 2;
  std::vector<float> table(static_cast<size_t>(window) * width);
  for (int distance = std::max(0, -first_position); distance < window; ++distance) {
    float* row = &table[static_cast<size_t>(distance) * width];
    for (int pair = 0; pair < pairs; ++pair) {
      const double frequency = std::pow(kLongestTimescale, -pair / std::max(pairs - 1.0, 1.0));
      row[pair] = static_cast<float>(std::sin((first_position + distance) * frequency));
      row[pairs + pair] = static_cast<float>(std::cos((first_position + distance) * frequency));
    }
  }
  return constant_rows(weights.upload(table), window, width, width);
}

ConformerBlock::ConformerBlock(const Config& config, const Weights& weights, const Tensor& distances)
    : width_(config.size("hidden_size")),
      first_half_(feed_forward_of(config, weights["feed_forward1"])),
      second_half_(feed_forward_of(config, weights["feed_forward2"])),
      before_attention_(weights["norm_pre_attn"].rms_norm(width_, kEpsilon)),
      queries_(config, {weights["self_attn.q_proj"], width_}, width_, before_attention_),
      keys_(config, {weights["self_attn.k_proj"], width_}, width_, before_attention_),
      values_(config, {weights["self_attn.v_proj"], width_}, width_, before_attention_),
      attended_(config, {weights["self_attn.post"], width_}, width_),
      distances_(distances),
      distance_keys_({{weights["self_attn.relative_k_proj"], width_}}, width_, {}),
      attention_(attention_of(config, weights["self_attn"])),
      after_attention_(weights["norm_post_attn"].rms_norm(width_, kEpsilon)),
      convolution_input_(config, {weights["lconv1d.linear_start"], 2 * width_}, width_,
                         weights["lconv1d.pre_layer_norm"].rms_norm(width_, epsilon_of(config))),
      convolution_(convolution_of(config, weights["lconv1d.depthwise_conv1d"])),
      after_convolution_{.norm = weights["lconv1d.conv_norm"].rms_norm(width_, epsilon_of(config)),
                         .activation = activation_of(config, "hidden_act", "silu")},
      convolution_output_(config, {weights["lconv1d.linear_end"], width_}, width_),
      final_norm_(weights["norm_out"].rms_norm(width_, kEpsilon)) {}

ConformerBlock::Memory ConformerBlock::take_memory(EncoderWork& work, int rows) const {
  const DType dtype = work.backend().activation_type();
  return {work.take(rows, 2 * width_, dtype), work.take(distances_.rows, width_, dtype),
          work.take_bytes(ConvolutionOp::state_bytes(width_, convolution_.taps))};
}

void ConformerBlock::plan(EncoderWork& work, const Memory& memory, const Tensor& hidden) const {
  const double square = static_cast<double>(width_) * width_;
  work.add({distances_.rows, square, [this, memory](Step& step, Piece piece) {
              distance_keys_(step, piece.of(distances_), {piece.of(memory.distance_keys)});
            }});
  const auto run = [this, memory, hidden](Step& step, Piece piece) {
    const Tensor rows = piece.of(hidden);
    const auto attention = [&](Step& /*same*/, const Tensor& input, const Destination& result) {
      attend(step, memory, piece, input, result);
    };
    first_half_(step, rows, Destination::add_to(rows));
    Branch(attention, after_attention_)(step, rows, Destination::add_to(rows));
    convolve(step, rows);
    second_half_(step, rows, Destination::add_to(rows));
    step.backend().elementwise({.input = rows, .norm = final_norm_, .output = rows});
  };
  const auto& no_pages = work.keep(std::vector<void*>(divide_up(hidden.rows, kPageTokens)));
  const auto spans = [&no_pages, memory](Piece piece) {
    return std::vector<SpanInput>{{.tokens = std::vector<int32_t>(piece.rows),
                                   .past = piece.first,
                                   .pages = {&no_pages, 1},
                                   .state = memory.convolution}};
  };
  work.add({.rows = hidden.rows, .row_cost = (4 * kExpansion + 7) * square, .run = run, .spans = spans});
}

void ConformerBlock::attend(Step& step, const Memory& memory, Piece piece, const Tensor& hidden,
                            const Destination& result) const {
  RelativeAttentionOp op = attention_;
  Columns so_far(memory.keys_and_values.slice_rows(0, piece.end()));
  op.keys = so_far.next(width_);
  op.values = so_far.next(width_);
  keys_(step, hidden, {piece.of(op.keys)});
  values_(step, hidden, {piece.of(op.values)});
  op.queries = queries_(step, hidden);
  op.distance_keys = memory.distance_keys;
  op.output = step.activations(width_);
  step.backend().ops<ConformerOps>().attend(op);
  attended_(step, op.output, result);
}

void ConformerBlock::convolve(Step& step, const Tensor& hidden) const {
  const Arena::Scope scope(step.arena());
  Columns halves(convolution_input_(step, hidden));
  ConvolutionOp op = convolution_;
  op.batch = step.batch();
  op.input = halves.next(width_);
  op.output = step.activations(width_);
  step.backend().elementwise({.input = op.input,
                              .gate = halves.next(width_),
                              .gate_activation = Activation::sigmoid,
                              .output = op.input});
  step.backend().convolution(op);
  ElementwiseOp after = after_convolution_;
  after.input = after.output = op.output;
  step.backend().elementwise(after);
  convolution_output_(step, op.output, Destination::add_to(hidden));
}

}  // namespace treadle
