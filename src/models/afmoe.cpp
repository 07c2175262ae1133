// Arcee's Trinity.

#include <cmath>

#include "layers/moe.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

Branch feed_forward(const Config& config, const Decoder& decoder, const Weights& layer, int index) {
  const Weights mlp = layer["mlp"];
  const Norm before = decoder.norm(layer["pre_mlp_layernorm"]);
  const Norm after = decoder.norm(layer["post_mlp_layernorm"]);
  if (index < config.count("num_dense_layers", 0)) return {Mlp::gated(config, mlp, before), after};
  Routing routing = grouped_routing_of(config, "num_experts", "score_func");
  routing.selection_bias = mlp.upload(mlp.values("expert_bias", routing.experts));
  routing.normalize = config.flag("route_norm", true);
  routing.scale = static_cast<float>(config.number("route_scale"));
  return {Moe(config, mlp["router.gate"], mlp["experts"],
              {.norm = before,
               .routing = routing,
               .shared = shared_experts(config, mlp["shared_experts"], "num_shared_experts")}),
          after};
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  Vocabulary vocabulary = decoder.vocabulary();
  if (config.flag("mup_enabled", false))
    vocabulary.embedding_scale = std::sqrt(static_cast<float>(decoder.shape().width));
  return decoder.network(vocabulary, [&](const Weights& layer, int index) {
    const Attention attention(decoder.heads(), layer["self_attn"], cache,
                              {.norm = decoder.norm(layer["input_layernorm"]),
                               .query_norm = decoder.head_norm(layer["self_attn.q_norm"]),
                               .key_norm = decoder.head_norm(layer["self_attn.k_norm"]),
                               .rope = has_layer_type(config, index, "sliding_attention") ? rope : Rope{},
                               .window = window_of(config, index, false),
                               .gate = Attention::Gate::separate});
    return Block{{attention, decoder.norm(layer["post_attention_layernorm"])},
                 feed_forward(config, decoder, layer, index)};
  });
}

Config complete(const Config& given) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 200192, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 32,
      "num_attention_heads": 16, "head_dim": 128, "max_position_embeddings": 16384, "rms_norm_eps": 1e-5,
      "sliding_window": 1024, "mup_enabled": false, "num_dense_layers": 1, "moe_intermediate_size": 1408,
      "num_experts": 64, "num_experts_per_tok": 6, "num_shared_experts": 2, "route_scale": 1.0,
      "score_func": "sigmoid"})");
  return with_layer_pattern(config, "sliding_attention", "global_attn_every_n_layers", 4)
      .with("num_key_value_heads", AttentionShape::of(config).kv.heads);
}

}  // namespace

const Family kAfmoe{build,
                    adapt_llama_names,
                    complete,
                    {.routers = {".router.gate"}, .never_cast = ".expert_bias", .default_recipe = "moe_4_8"}};

}  // namespace treadle
