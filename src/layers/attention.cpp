#include "layers/attention.h"

#include <fmt/core.h>

#include <cmath>

namespace treadle {
namespace {

std::vector<Linear::Part> qkv_parts(const AttentionShape& shape, const Weights& weights,
                                    std::string_view fused) {
  if (!fused.empty()) return {{weights[fused], shape.query_width() + 2 * shape.kv_width()}};
  return {{weights["q_proj"], shape.query_width()},
          {weights["k_proj"], shape.kv_width()},
          {weights["v_proj"], shape.kv_width()}};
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
      qkv_(qkv_parts(shape, weights, options.fused_qkv), shape.width,
           {.norm = options.norm, .needs_bias = options.needs_qkv_bias}),
      output_({{weights[options.output], shape.width}}, shape.query_width(), {}),
      slot_(cache.add_attention(shape.kv, options.window)) {
  AttentionOp& op = slot_.op;
  op.heads = shape.heads;
  op.query_norm = options.query_norm;
  op.key_norm = options.key_norm;
  op.rope = options.rope;
  op.scale = options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<float>(shape.kv.head_dim));
}

void Attention::add_to(Step& step, const Tensor& hidden) const {
  const Arena::Scope scope(step.arena());
  const Tensor qkv = qkv_(step, hidden);
  AttentionOp op = slot_.op;
  op.batch = step.batch(slot_.group);
  op.queries = qkv.slice_cols(0, shape_.query_width());
  op.keys = qkv.slice_cols(shape_.query_width(), shape_.kv_width());
  op.values = qkv.slice_cols(shape_.query_width() + shape_.kv_width(), shape_.kv_width());
  op.output = step.activations(shape_.query_width());
  step.backend().attention(op);
  output_.add_to(step, op.output, hidden);
}

int window_of(const Config& config, int layer, bool slides) {
  if (const Json::Array types = config.list("layer_types"); !types.empty()) {
    if (static_cast<size_t>(layer) >= types.size())
      config.reject("layer_types", "has fewer entries than the model has layers");
    slides = types[layer] == Json("sliding_attention");
    if (!slides && types[layer] != Json("full_attention")) {
      config.reject("layer_types",
                    fmt::format("has {}, which this family does not know", types[layer].dump()));
    }
  }
  return slides ? config.count("sliding_window", 0) : 0;
}

}  // namespace treadle
