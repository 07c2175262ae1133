#include "models/speech/codec_chain.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backend/filter_layout.h"
#include "checkpoint/edited_matrix.h"

namespace treadle {
namespace {

/// Twenty times what the published codec needs. It keeps a pass's counts within an int.
constexpr int64_t kMostFrameValues = 1 << 22;
constexpr float kLayerNormEpsilon = 1e-6F;

/// Pads each tap's columns as a Filter needs them, and perhaps reverses the taps.
SharedSource aligned_taps(const SharedSource& source, int channels, bool reversed) {
  const size_t taps = source->cols() / channels;
  const size_t columns = Filter::tap_columns(channels);
  return edited(source, source->rows(), static_cast<int>(taps * columns),
                [=](int, std::span<const float> stored, std::span<float> result) {
                  for (size_t tap = 0; tap < taps; ++tap)
                    std::copy_n(&stored[(reversed ? taps - 1 - tap : tap) * channels], channels,
                                &result[tap * columns]);
                });
}

/// The end of a residual branch: a matrix whose results are scaled, each by its own factor, and added.
LinearOp branch_end(const CodecLoader& loader, const SharedSource& source,
                    const std::vector<float>& factors) {
  const RowEdit scale = [factors](int row, std::span<const float> stored, std::span<float> result) {
    std::ranges::transform(stored, result.begin(),
                           [factor = factors[row]](float value) { return value * factor; });
  };
  return {.matrix = loader.load({edited(source, source->rows(), source->cols(), scale)}), .accumulate = true};
}

/// The result lives in the pass's arena.
Tensor project(const CodecPass& pass, int rate, LinearOp op, const Tensor& input) {
  op.input = input;
  op.output = pass.activations(rate, op.matrix->outputs());
  pass.backend().linear(op);
  return op.output;
}

void project_onto(const CodecPass& pass, LinearOp op, const Tensor& input, const Tensor& signal) {
  op.input = input;
  op.output = signal;
  pass.backend().linear(op);
}

int head_dim_of(const CodecWeights& weights, const std::string& transformer) {
  const std::string table = transformer + ".turns";
  const Config& settings = weights.settings();
  const int head_dim = settings.size("head_dim", weights.has(table) ? weights.matrix(table)->cols() : 64);
  if (head_dim % 8 == 0 && head_dim <= RingAttentionOp::kMaxHeadDim) return head_dim;
  const std::string problem = fmt::format("gives heads of {}, which must be a multiple of 8 up to {}",
                                          head_dim, RingAttentionOp::kMaxHeadDim);
  if (settings.has("head_dim")) settings.reject("head_dim", problem);
  weights.reject(table, problem);
}

/// In float32 throughout, as the authors' table is.
std::vector<float> rope_frequencies(float base, int head_dim) {
  std::vector<float> frequencies;
  for (int first = 0; first < head_dim; first += 2)
    frequencies.push_back(1 / std::pow(base, static_cast<float>(first) / static_cast<float>(head_dim)));
  return frequencies;
}

}  // namespace

size_t CodecChain::reserve_state(size_t bytes) {
  return std::exchange(state_bytes_, state_bytes_ + round_up<size_t>(bytes, 256));
}

void CodecChain::reserve_scratch(const CodecWeights& weights, const std::string& name, int64_t rows,
                                 int64_t cols) {
  if (rows > kMostFrameValues / cols)
    weights.reject(name, fmt::format("needs more than {} numbers for each frame", kMostFrameValues));
  frame_values_ = std::max(frame_values_, static_cast<int>(rows * cols));
  widest_row_ = std::max({widest_row_, static_cast<int>(cols), weights.matrix(name)->cols()});
}

size_t CodecChain::scratch_bytes() const {
  // The signal, a filter's copy of it, its products and the input of its mix, and room for them to grow in.
  constexpr size_t kTensors = 5;
  // What a linear op copies of its input at a time.
  constexpr size_t kStagedRows = 1024;
  return sizeof(float) * (kTensors * pass_frames_ * frame_values_ + kStagedRows * widest_row_);
}

Tensor CodecChain::run(const CodecPass& pass) const {
  for (const auto& layer : layers_) {
    const Arena::Scope scope(pass.arena());
    layer(pass);
  }
  return pass.signal(rate_, channels_);
}

int CodecChain::taps_of(const CodecWeights& weights, const std::string& name) const {
  constexpr int kMostTaps = 256;
  const int columns = weights.matrix(name + ".w")->cols();
  if (columns % channels_ != 0 || columns / channels_ > kMostTaps)
    weights.reject(name + ".w",
                   fmt::format("has {} weights for each output, which does not suit an input of {} channels",
                               columns, channels_));
  return columns / channels_;
}

/// `phases` is the stride of a transposed convolution, or else 0.
Filter CodecChain::load_filter(const CodecLoader& loader, const std::string& name, const std::string& snake,
                               Filter filter, int phases) {
  const CodecWeights& weights = loader.weights();
  const SharedSource source = weights.matrix(name + ".w");
  filter.taps = taps_of(weights, name);
  const int rows = rate_ + FilterLayout::spare_rows(filter);
  reserve_scratch(weights, name + ".w", rows, Filter::tap_columns(channels_));
  reserve_scratch(weights, name + ".w", rows / filter.stride, source->rows());

  const std::vector<float> bias = weights.values(name + ".b", source->rows() / std::max(1, phases));
  std::vector<float> biases;
  while (std::ssize(biases) < source->rows()) biases.insert(biases.end(), bias.begin(), bias.end());
  filter.bias = loader.upload(biases);
  filter.matrix = loader.load({aligned_taps(source, channels_, phases > 0)});
  if (!snake.empty()) filter.alpha = loader.load(snake, channels_);
  filter.state_offset = reserve_state(filter.state_bytes(channels_, loader.activation_type()));
  return filter;
}

void CodecChain::add_filter(const Filter& filter, const Filter& mix, int phases) {
  rates_.try_emplace(rate_);
  layers_.emplace_back([filter, mix, rate = rate_, channels = channels_](const CodecPass& pass) {
    pass.ops().filter({pass.batch(rate), pass.signal(rate, channels), filter, mix,
                       pass.signal(rate / filter.stride, filter.matrix->outputs())});
  });
  // A row of the output is read as one row for each phase.
  rate_ = rate_ / filter.stride * phases;
  channels_ = filter.matrix->outputs() / phases;
}

void CodecChain::add_convolution(const CodecLoader& loader, const std::string& name,
                                 const std::string& snake) {
  add_filter(load_filter(loader, name, snake, {}));
}

void CodecChain::add_downsampling(const CodecLoader& loader, const std::string& name,
                                  const std::string& snake, int strides) {
  const int taps = taps_of(loader.weights(), name);
  if (taps % strides != 0 || rate_ % (taps / strides) != 0)
    loader.weights().reject(
        name + ".w", fmt::format("has a kernel of {}, which does not divide the decoder's frames", taps));
  add_filter(load_filter(loader, name, snake, {.stride = taps / strides}));
}

void CodecChain::add_upsampling(const CodecLoader& loader, const std::string& name,
                                const std::string& snake) {
  const int rows = loader.weights().matrix(name + ".w")->rows();
  const int outputs = loader.weights().size(name + ".b");
  if (rows % outputs != 0)
    loader.weights().reject(name + ".b",
                            fmt::format("has {} numbers, which does not suit its weights", outputs));
  add_filter(load_filter(loader, name, snake, {}, rows / outputs), {}, rows / outputs);
}

void CodecChain::add_residual_units(const CodecLoader& loader, const std::string& block) {
  for (int unit = 0; const int dilation : {1, 3, 9}) {
    const std::string name = fmt::format("{}.ru{}", block, unit++);
    loader.weights().matrix(name + ".c1.w", channels_, taps_of(loader.weights(), name + ".c1") * channels_);
    loader.weights().matrix(name + ".c2.w", channels_, channels_);
    const Filter filter = load_filter(loader, name + ".c1", name + ".a1", {.dilation = dilation});
    add_filter(filter, load_filter(loader, name + ".c2", name + ".a2", {}));
  }
}

void CodecChain::add_convnext(const CodecLoader& loader, const std::string& name) {
  constexpr int kTaps = 7;
  const CodecWeights& weights = loader.weights();
  const ConvolutionOp depthwise{
      .weights = loader.upload(read_values(*weights.matrix(name + ".dw_w", channels_, kTaps))),
      .bias = loader.load(name + ".dw_b", channels_),
      .taps = kTaps,
      .state_offset = reserve_state(ConvolutionOp::state_bytes(channels_, kTaps))};
  const int inner = weights.size(name + ".pw1_b");
  reserve_scratch(weights, name + ".pw1_w", rate_, int64_t{2} * channels_ + inner);
  const LinearOp up{.norm = {Norm::Kind::layer, loader.load(name + ".ln_w", channels_),
                             loader.load(name + ".ln_b", channels_), kLayerNormEpsilon},
                    .matrix = loader.load({weights.matrix(name + ".pw1_w", inner, channels_)}),
                    .bias = loader.load(name + ".pw1_b", inner),
                    .activation = Activation::gelu};
  const std::vector<float> factors = weights.values(name + ".gamma", channels_);
  LinearOp down = branch_end(loader, weights.matrix(name + ".pw2_w", channels_, inner), factors);
  std::vector<float> bias = weights.values(name + ".pw2_b", channels_);
  std::ranges::transform(bias, factors, bias.begin(), std::multiplies{});
  down.bias = loader.upload(bias);

  rates_[rate_] = true;
  layers_.emplace_back([depthwise, up, down, rate = rate_, channels = channels_](const CodecPass& pass) {
    const Tensor signal = pass.signal(rate, channels);
    ConvolutionOp op = depthwise;
    op.batch = pass.batch(rate);
    op.input = pass.activations(rate, channels);
    op.output = pass.activations(rate, channels);
    pass.backend().elementwise({.input = signal, .output = op.input});
    pass.backend().convolution(op);
    project_onto(pass, down, project(pass, rate, up, op.output), signal);
  });
}

void CodecChain::add_attention(const CodecLoader& loader, const std::string& layer, RingAttentionOp attention,
                               float epsilon) {
  const CodecWeights& weights = loader.weights();
  const int inner = weights.matrix(layer + ".wo")->cols();
  if (inner % attention.head_dim != 0) {
    weights.reject(
        layer + ".wo",
        fmt::format("has {} inputs, which are not heads of {}; give head_dim in the model's codec_config",
                    inner, attention.head_dim));
  }
  reserve_scratch(weights, layer + ".wqkv", rate_, int64_t{4} * inner);
  const LinearOp qkv{
      .norm = {Norm::Kind::rms, loader.load(layer + ".attn_norm", channels_), nullptr, epsilon},
      .matrix = loader.load({weights.matrix(layer + ".wqkv", 3 * inner, channels_)})};
  const LinearOp output = branch_end(loader, weights.matrix(layer + ".wo", channels_, inner),
                                     weights.values(layer + ".attn_scale", channels_));
  attention.slots = attention.window - 1 + pass_frames_ * rate_;
  attention.state_offset = reserve_state(attention.state_bytes(inner, loader.activation_type()));

  rates_[rate_] = true;
  layers_.emplace_back(
      [qkv, attention, output, inner, rate = rate_, channels = channels_](const CodecPass& pass) {
        const Tensor signal = pass.signal(rate, channels);
        RingAttentionOp op = attention;
        op.batch = pass.batch(rate);
        op.projected = project(pass, rate, qkv, signal);
        op.output = pass.activations(rate, inner);
        pass.ops().ring_attention(op);
        project_onto(pass, output, op.output, signal);
      });
}

void CodecChain::add_feed_forward(const CodecLoader& loader, const std::string& layer, float epsilon) {
  const CodecWeights& weights = loader.weights();
  const int inner = weights.matrix(layer + ".w2")->cols();
  reserve_scratch(weights, layer + ".w13", rate_, inner);
  const SharedSource both = weights.matrix(layer + ".w13", 2 * inner, channels_);
  const LinearOp up{
      .norm = {Norm::Kind::rms, loader.load(layer + ".ffn_norm", channels_), nullptr, epsilon},
      .matrix = loader.load({selected_rows(both, {{0, inner}}), selected_rows(both, {{inner, inner}})},
                            Merge::gated),
      .activation = Activation::silu};
  const LinearOp down = branch_end(loader, weights.matrix(layer + ".w2", channels_, inner),
                                   weights.values(layer + ".ffn_scale", channels_));
  layers_.emplace_back([up, down, rate = rate_, channels = channels_](const CodecPass& pass) {
    const Tensor signal = pass.signal(rate, channels);
    project_onto(pass, down, project(pass, rate, up, signal), signal);
  });
}

void CodecChain::add_transformer(const CodecLoader& loader, const std::string& name, int window) {
  const Config& settings = loader.weights().settings();
  const auto epsilon = static_cast<float>(settings.positive("norm_eps", 1e-5));
  RingAttentionOp attention{.head_dim = head_dim_of(loader.weights(), name), .window = window};
  attention.frequencies = loader.upload(
      rope_frequencies(static_cast<float>(settings.positive("rope_base", 10'000)), attention.head_dim));
  for (int index = 0; loader.weights().has(fmt::format("{}.l{}.attn_norm", name, index)); ++index) {
    const std::string layer = fmt::format("{}.l{}", name, index);
    add_attention(loader, layer, attention, epsilon);
    add_feed_forward(loader, layer, epsilon);
  }
  const Norm norm{Norm::Kind::rms, loader.load(name + ".norm", channels_), nullptr, epsilon};
  layers_.emplace_back([norm, rate = rate_, channels = channels_](const CodecPass& pass) {
    const Tensor signal = pass.signal(rate, channels);
    pass.backend().elementwise({.input = signal, .norm = norm, .output = signal});
  });
}

}  // namespace treadle
