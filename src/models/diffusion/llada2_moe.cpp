// inclusionAI's LLaDA2.

#include <algorithm>

#include "layers/moe.h"
#include "models/diffusion/network.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

Branch feed_forward(const Config& config, const Weights& mlp, const Norm& norm, int index) {
  if (index < config.count("first_k_dense_replace")) return {Mlp::gated(config, mlp, norm)};
  Routing routing = grouped_routing_of(config, "num_experts", "score_function");
  // Experts outside the chosen groups count as 0 and must never win, so no biased score may be negative.
  std::vector<float> biases = mlp.values("gate.expert_bias", routing.experts);
  const float lowest = std::min(0.0F, std::ranges::min(biases));
  for (float& bias : biases) bias -= lowest;
  routing.selection_bias = mlp.upload(biases);
  routing.normalize = config.flag("norm_topk_prob", true) && routing.chosen > 1;
  routing.scale = static_cast<float>(config.number("routed_scaling_factor"));
  const std::optional<Mlp> shared = shared_experts(config, mlp["shared_experts"], "num_shared_experts");
  return {Moe(config, mlp["gate"], mlp["switch_mlp"], {.norm = norm, .routing = routing, .shared = shared})};
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  if (config.flag("norm_head", false)) config.reject("norm_head", "must be false");
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  const Vocabulary vocabulary =
      Vocabulary::load(config, decoder.shape().width, weights["model.word_embeddings"], weights["lm_head"],
                       decoder.norm(weights["model.norm"]));
  std::vector<Block> blocks = decoder.blocks([&](const Weights& layer, int index) {
    const Weights attention = layer["attention"];
    Attention::Options options{.norm = decoder.norm(layer["input_layernorm"]),
                               .rope = rope,
                               .needs_qkv_bias = config.flag("use_qkv_bias", false),
                               .fused_qkv = "query_key_value",
                               .output = "dense"};
    if (config.flag("use_qk_norm", true)) {
      options.query_norm = decoder.head_norm(attention["query_layernorm"]);
      options.key_norm = decoder.head_norm(attention["key_layernorm"]);
    }
    return Block{{Attention(decoder.heads(), attention, cache, options)},
                 feed_forward(config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]), index)};
  });
  // At 1, the threshold does not fall and nothing is edited.
  const Diffusion defaults{.generation_mode = "diffusion",
                           .threshold = 0.95F,
                           .min_threshold = 1,
                           .editing_threshold = 1,
                           .max_post_steps = 16,
                           .stability_steps = 2};
  return std::make_unique<DiffusionNetwork>(
      decoder.shape(), vocabulary, std::move(blocks),
      DiffusionProfile::of_masked(DiffusionProfile::Kind::aligned, config, defaults));
}

void adapt(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  checkpoint.set_mlx_prefix("language_model.");
}

Config complete(const Config& given) {
  Config config = given.with_defaults(R"({
      "vocab_size": 157184, "hidden_size": 2048, "intermediate_size": 5120, "num_hidden_layers": 20,
      "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
      "rms_norm_eps": 1e-6, "rope_theta": 600000, "partial_rotary_factor": 0.5, "tie_word_embeddings": false,
      "num_experts": 256, "num_experts_per_tok": 8, "num_shared_experts": 1, "moe_intermediate_size": 512,
      "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5, "first_k_dense_replace": 1,
      "score_function": "sigmoid", "pad_token_id": 156892, "mask_token_id": 156895})");
  if (!config.has("eos_token_id")) config = config.with("eos_token_id", config.json()["pad_token_id"]);
  if (!config.has("rotary_dim")) return config;
  const int head_dim = AttentionShape::of(config).kv.head_dim;
  return config.with("partial_rotary_factor", 1.0 * config.size_within("rotary_dim", 2, head_dim) / head_dim);
}

}  // namespace

const Family kLlada2Moe{build, adapt, complete, {.always_float = ".mlp.gate", .never_cast = ".expert_bias"}};

}  // namespace treadle
