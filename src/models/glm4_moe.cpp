#include "layers/moe.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

Branch feed_forward(const Config& config, const Weights& mlp, const Norm& norm, int index) {
  if (index < config.count("first_k_dense_replace")) return {Mlp::gated(config, mlp, norm)};
  Routing routing = grouped_routing_of(config, "n_routed_experts", "scoring_func");
  routing.selection_bias = mlp.upload(mlp.values("gate.e_score_correction_bias", routing.experts));
  routing.normalize = config.flag("norm_topk_prob", true);
  routing.scale = static_cast<float>(config.number("routed_scaling_factor"));
  return {Moe(config, mlp["gate"], mlp["switch_mlp"],
              {.norm = norm,
               .routing = routing,
               .shared = shared_experts(config, mlp["shared_experts"], "n_shared_experts")})};
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  return decoder.network([&](const Weights& layer, int index) {
    Attention::Options options{.norm = decoder.norm(layer["input_layernorm"]),
                               .rope = rope,
                               .needs_qkv_bias = config.flag("attention_bias", false)};
    if (config.flag("use_qk_norm", false)) {
      options.query_norm = decoder.head_norm(layer["self_attn.q_norm"]);
      options.key_norm = decoder.head_norm(layer["self_attn.k_norm"]);
    }
    return Block{{Attention(decoder.heads(), layer["self_attn"], cache, options)},
                 feed_forward(config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]), index)};
  });
}

Config complete(const Config& given) {
  const Config config =
      given.with_default("num_nextn_predict_layers", given.count("num_mtp_layers", 1)).with_defaults(R"({
      "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944, "num_hidden_layers": 46,
      "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "rms_norm_eps": 1e-5, "rope_theta": 1e4, "rope_scaling": null, "partial_rotary_factor": 0.5,
      "attention_bias": false, "use_qk_norm": false, "moe_intermediate_size": 1408, "n_routed_experts": 128,
      "num_experts_per_tok": 8, "n_shared_experts": 1, "routed_scaling_factor": 1.0, "n_group": 1,
      "topk_group": 1, "first_k_dense_replace": 1, "norm_topk_prob": true, "scoring_func": "sigmoid"})");
  return config.with("head_dim", AttentionShape::of(config).kv.head_dim);
}

}  // namespace

const Family kGlm4Moe{build,
                      adapt_llama_names,
                      complete,
                      {.always_float = ".mlp.gate", .never_cast = ".e_score_correction_bias"}};

}  // namespace treadle
