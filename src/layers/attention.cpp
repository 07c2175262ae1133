#include "layers/attention.h"

#include <fmt/core.h>

#include <cmath>

namespace treadle {
namespace {

std::vector<Linear::Part> kv_parts(const AttentionShape& shape, const Weights& weights,
                                   const Attention::Options& options) {
  std::vector<Linear::Part> parts = {{weights["k_proj"], shape.kv_width()}};
  if (!options.keys_are_values) parts.push_back({weights["v_proj"], shape.kv_width()});
  return parts;
}

std::vector<Linear::Part> qkv_parts(const AttentionShape& shape, const Weights& weights,
                                    const Attention::Options& options) {
  const int queries = shape.query_width();
  const int gate = options.gate == Attention::Gate::none ? 0 : queries;
  if (!options.fused_qkv.empty())
    return {{weights[options.fused_qkv], queries + gate + 2 * shape.kv_width()}};
  std::vector<Linear::Part> parts = {{weights["q_proj"], queries}};
  if (options.gate == Attention::Gate::in_queries) {
    parts[0].outputs *= 2;
    parts[0].rows = sorted_by_field(shape.heads, {shape.kv.head_dim, shape.kv.head_dim});
  }
  if (options.gate == Attention::Gate::separate) parts.push_back({weights["gate_proj"], queries});
  if (options.shared_kv || options.remembers) return parts;
  for (const Linear::Part& part : kv_parts(shape, weights, options)) parts.push_back(part);
  return parts;
}

Linear input_projection(const std::vector<Linear::Part>& parts, int width,
                        const Attention::Options& options) {
  return {parts,
          options.input_width > 0 ? options.input_width : width,
          {.norm = options.norm, .needs_bias = options.needs_qkv_bias}};
}

}  // namespace

AttentionShape AttentionShape::of(const Config& config) {
  AttentionShape shape{config.size("hidden_size"), config.size("num_attention_heads")};
  shape.kv = {config.size("num_key_value_heads", shape.heads),
              config.size("head_dim", shape.width / shape.heads)};
  shape.check(config, "num_attention_heads");
  return shape;
}

void AttentionShape::check(const Config& config, std::string_view heads_key) const {
  if (heads > 4096 || heads % kv.heads != 0) {
    config.reject(
        heads_key,
        fmt::format("is {}, but must be a multiple of num_key_value_heads ({}) up to 4096", heads, kv.heads));
  }
  if (kv.head_dim < 2 || kv.head_dim > 512 || kv.head_dim % 2 != 0) {
    config.reject(
        config.spelling({heads_key, "head_dim"}),
        fmt::format("goes with a head_dim of {}, which must be even and from 2 to 512", kv.head_dim));
  }
}

Attention::Attention(const AttentionShape& shape, const Weights& weights, CacheLayout& cache,
                     const Options& options)
    : shape_(shape),
      slides_(options.window > 0),
      causal_(options.causal),
      gated_(options.gate != Gate::none),
      makes_keys_(!options.shared_kv),
      makes_values_(makes_keys_ && !options.keys_are_values),
      qkv_(input_projection(qkv_parts(shape, weights, options), shape.width, options)),
      output_({{weights[options.output], shape.width}}, shape.query_width(), {}),
      slot_(options.shared_kv ? *options.shared_kv : cache.add_attention(shape.kv, options.window)) {
  if (options.remembers) kv_ = input_projection(kv_parts(shape, weights, options), shape.width, options);
  AttentionOp& op = slot_.op;
  op.heads = shape.heads;
  op.query_norm = options.query_norm;
  op.key_norm = options.key_norm;
  op.value_norm = options.value_norm;
  op.sinks = options.sinks;
  op.query_growth = options.query_growth;
  op.growth_period = options.growth_period;
  op.rope = options.rope;
  op.scale = options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<float>(shape.kv.head_dim));
}

void Attention::operator()(Step& step, const Tensor& input, const Destination& result) const {
  Columns projected(qkv_(step, input));
  AttentionOp op = slot_.op;
  op.batch = step.batch(slot_.group);
  if (slides_) op.batch.sights = step.window_sights();
  if (causal_) op.batch.sights = nullptr;
  op.queries = projected.next(shape_.query_width());
  const Tensor gate = gated_ ? projected.next(shape_.query_width()) : Tensor{};
  if (kv_) projected = Columns((*kv_)(step, input));
  if (makes_keys_) take_keys(projected, op);
  op.output = step.arena().take(step.rows(), shape_.query_width(), op.queries.dtype);
  step.backend().attention(op);
  if (gate) {
    step.backend().elementwise(
        {.input = op.output, .gate = gate, .gate_activation = Activation::sigmoid, .output = op.output});
  }
  output_(step, op.output, result);
}

void Attention::remember(Step& step, const Tensor& input, const std::optional<Norm>& norm) const {
  const Arena::Scope scope(step.arena());
  Columns projected(kv_.value().with_norm(norm.value_or(qkv_.norm()))(step, input));
  AttentionOp op = slot_.op;
  op.batch = step.batch(slot_.group);
  take_keys(projected, op);
  step.backend().attention(op);
}

void Attention::take_keys(Columns& projected, AttentionOp& op) const {
  op.keys = projected.next(shape_.kv_width());
  op.values = makes_values_ ? projected.next(shape_.kv_width()) : op.keys;
}

bool has_layer_type(const Config& config, int layer, std::string_view special) {
  const Json::Array types = config.list("layer_types");
  if (static_cast<size_t>(layer) >= types.size())
    config.reject("layer_types", "has fewer entries than the model has layers");
  if (types[layer] != Json(special) && types[layer] != Json("full_attention"))
    config.reject("layer_types", fmt::format("has {}, which this family does not know", types[layer].dump()));
  return types[layer] == Json(special);
}

int window_of(const Config& config, int layer, bool slides) {
  if (!config.list("layer_types").empty()) slides = has_layer_type(config, layer, "sliding_attention");
  return slides ? config.count("sliding_window", 0) : 0;
}

}  // namespace treadle
