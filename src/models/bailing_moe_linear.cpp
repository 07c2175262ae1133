// inclusionAI's Ring-linear.

#include <algorithm>
#include <bit>
#include <cmath>

#include "layers/moe.h"
#include "layers/recurrent.h"
#include "layers/rope.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

/// From ALiBi's slopes, flattened with depth. Implementations disagree on how; see docs/models.md.
std::vector<float> decays(int heads, int layer, int layers) {
  const double flattening = 1 - static_cast<double>(std::max(layer - 1, 0)) / std::max(layers - 1, 1) + 1e-5;
  const auto power_of_two = static_cast<int>(std::bit_floor<unsigned>(heads));
  std::vector<float> result(heads);
  for (int head = 0; head < heads; ++head) {
    // Heads beyond a power of two take the places between the others.
    const double place = head < power_of_two ? head + 1 : head - power_of_two + 0.5;
    result[head] = static_cast<float>(std::exp(-std::exp2(-8 * place / power_of_two) * flattening));
  }
  return result;
}

Branch mixer(const Config& config, const Decoder& decoder, const Weights& layer, int index,
             CacheLayout& cache) {
  const int layers = decoder.shape().layers;
  const int group = config.size("layer_group_size");
  const bool softmax = (index + 1) % group == 0 || index >= layers / group * group;
  const int head_dim = softmax ? decoder.heads().kv.head_dim : GatedLinearAttention::head_dim_of(config);
  const Weights weights = layer["attention"];
  Attention::Options options{.norm = decoder.norm(layer["input_layernorm"]),
                             .rope = RopeTable::of(config, head_dim).upload(weights),
                             .needs_qkv_bias = config.flag("use_qkv_bias", false),
                             .fused_qkv = "query_key_value",
                             .output = "dense"};
  if (config.flag("use_qk_norm", false)) {
    options.query_norm = weights["query_layernorm"].rms_norm(head_dim, decoder.epsilon());
    options.key_norm = weights["key_layernorm"].rms_norm(head_dim, decoder.epsilon());
  }
  if (softmax) return {Attention(decoder.heads(), weights, cache, options)};
  return {
      GatedLinearAttention(config, weights, cache, options, decays(decoder.heads().heads, index, layers))};
}

Branch feed_forward(const Config& config, const Weights& mlp, const Norm& norm, int index) {
  if (index < config.count("first_k_dense_replace")) return {Mlp::gated(config, mlp, norm)};
  Moe::Options options{.norm = norm, .routing = grouped_routing_of(config, "num_experts", "score_function")};
  Routing& routing = options.routing;
  if (config.flag("moe_router_enable_expert_bias", false))
    routing.selection_bias = mlp.upload(mlp.values("gate.expert_bias", routing.experts));
  routing.normalize = config.flag("norm_topk_prob", true) && routing.chosen > 1;
  routing.scale = static_cast<float>(config.number("routed_scaling_factor", 1));
  if (config.flag("moe_router_enable_shared_expert", true)) {
    options.shared =
        shared_experts(config, mlp["shared_experts"], "num_shared_experts",
                       config.spelling({"moe_shared_expert_intermediate_size", "moe_intermediate_size"}));
  }
  return {Moe(config, mlp["gate.gate_proj"], mlp["switch_mlp"], options)};
}

/// Dividing the head's inputs by the lengths of its columns normalises it, and leaves it packed.
void divide_by_column_lengths(std::vector<float>& inputs, const MatrixSource& head) {
  constexpr int kSliceRows = 256;
  std::vector<double> squares(inputs.size());
  std::vector<float> weights(inputs.size());
  RowBlock block;
  for (int row = 0; row < head.rows(); ++row) {
    if (row % kSliceRows == 0) head.read(row, std::min(kSliceRows, head.rows() - row), block);
    block.decode_row(row % kSliceRows, weights.data());
    for (size_t col = 0; col < weights.size(); ++col) squares[col] += weights[col] * weights[col];
  }
  for (size_t col = 0; col < inputs.size(); ++col)
    inputs[col] /= static_cast<float>(std::sqrt(squares[col]) + 1e-7);
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  if (config.flag("linear_silu", false)) config.reject("linear_silu", "must be false");
  const Decoder decoder(config, weights);
  const NetworkShape& shape = decoder.shape();
  std::vector<float> final_weight = weights.values("model.norm.weight", shape.width);
  if (config.flag("norm_head", false)) {
    divide_by_column_lengths(final_weight, *weights["lm_head"].source(shape.vocabulary, shape.width));
    // An adapter of the head would see its input divided too.
    for (const LowRank& change : weights["lm_head"].changes({shape.vocabulary, shape.width})) {
      if (change.rank > 0) config.reject("norm_head", "rules out an adapter that changes lm_head");
    }
  }
  const Vocabulary vocabulary =
      Vocabulary::load(config, shape.width, weights["model.word_embeddings"], weights["lm_head"],
                       weights.rms_norm(final_weight, decoder.epsilon()));
  return decoder.network(vocabulary, [&](const Weights& layer, int index) {
    return Block{mixer(config, decoder, layer, index, cache),
                 feed_forward(config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]), index)};
  });
}

void adapt(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  checkpoint.rename([](std::string name) {
    if (name.ends_with(".mlp.gate.weight") || name.ends_with(".mlp.gate.bias"))
      name.insert(name.rfind('.'), ".gate_proj");
    return name;
  });
}

Config complete(const Config& given) {
  return given.with_defaults(R"({"score_function": "softmax", "topk_group": 4})");
}

}  // namespace

const Family kBailingMoeLinear{
    build, adapt, complete, {.routers = {".mlp.gate.gate_proj"}, .never_cast = ".expert_bias"}};

}  // namespace treadle
