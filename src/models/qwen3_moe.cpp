// Qwen3 with experts, and the hybrids that grew from it: Qwen3-Next and Qwen3.5, in which most layers have
// a gated delta net instead of attention.

#include "models/qwen3_moe.h"

#include "checkpoint/module_name.h"
#include "layers/moe.h"
#include "layers/recurrent.h"
#include "models/decoder.h"
#include "models/encoders/towers.h"
#include "models/family.h"
#include "models/names.h"
#include "models/qwen3_5.h"

namespace treadle {

Branch qwen3::feed_forward(const Config& config, const Decoder& decoder, const Weights& layer, int index) {
  const Weights mlp = layer["mlp"];
  const Norm norm = decoder.norm(layer["post_attention_layernorm"]);
  if (config.count("num_experts", 0) == 0 || lists_layer(config, "mlp_only_layers", index) ||
      (index + 1) % config.size("decoder_sparse_step", 1) != 0) {
    return {Mlp::gated(config, mlp, norm)};
  }
  Moe::Options options{.norm = norm, .routing = routing_of(config, "num_experts")};
  options.routing.normalize = config.flag("norm_topk_prob", false);
  if (const int inner = config.count("shared_expert_intermediate_size", 0); inner > 0) {
    options.shared = Mlp::gated(config, mlp["shared_expert"], {}, inner);
    options.shared_gate = Linear({{mlp["shared_expert_gate"], 1}}, decoder.shape().width, {});
  }
  return {Moe(config, mlp["gate"], mlp["switch_mlp"], options)};
}

Attention::Options qwen3::attention_options(const Config& config, const Decoder& decoder,
                                            const Weights& layer, const Rope& rope) {
  return {.norm = decoder.norm(layer["input_layernorm"]),
          .query_norm = decoder.head_norm(layer["self_attn.q_norm"]),
          .key_norm = decoder.head_norm(layer["self_attn.k_norm"]),
          .rope = rope,
          .needs_qkv_bias = config.flag("attention_bias", false)};
}

namespace {

using qwen3::attention_options;
using qwen3::feed_forward;

std::unique_ptr<Network> build_moe(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  return decoder.network([&](const Weights& layer, int index) {
    Attention::Options options = attention_options(config, decoder, layer, rope);
    if (config.flag("use_sliding_window", false)) options.window = window_of(config, index, true);
    return Block{{Attention(decoder.heads(), layer["self_attn"], cache, options)},
                 feed_forward(config, decoder, layer, index)};
  });
}

std::vector<Block> hybrid_blocks(const Config& config, const Decoder& decoder, CacheLayout& cache,
                                 GatedDeltaNet::Inputs inputs) {
  const Rope rope = decoder.rope();
  const auto mixer = [&](const Weights& layer, int index) -> Branch {
    if (has_layer_type(config, index, "linear_attention"))
      return {
          GatedDeltaNet(config, layer["linear_attn"], cache, decoder.norm(layer["input_layernorm"]), inputs)};
    Attention::Options options = attention_options(config, decoder, layer, rope);
    options.gate =
        layer.has("self_attn.gate_proj.weight") ? Attention::Gate::separate : Attention::Gate::in_queries;
    return {Attention(decoder.heads(), layer["self_attn"], cache, options)};
  };
  return decoder.blocks([&](const Weights& layer, int index) {
    return Block{mixer(layer, index), feed_forward(config, decoder, layer, index)};
  });
}

template <GatedDeltaNet::Inputs kInputs>
std::unique_ptr<Network> build_hybrid(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Vocabulary vocabulary = decoder.vocabulary();
  return std::make_unique<Transformer>(decoder.shape(), vocabulary,
                                       hybrid_blocks(config, decoder, cache, kInputs));
}

void adapt_hybrid(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  if (adapt_convolutions(checkpoint, ".conv1d.weight")) add_one_to_norms(checkpoint);
}

void adapt_qwen3_5(Checkpoint& checkpoint) {
  adapt_hybrid(checkpoint);
  checkpoint.set_mlx_prefix("language_model.");
}

Config complete_moe(const Config& given) {
  const Config config =
      given.with_default("num_experts", given.count("num_local_experts", 128)).with_defaults(R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
      "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768,
      "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096, "decoder_sparse_step": 1,
      "moe_intermediate_size": 768, "num_experts_per_tok": 8, "norm_topk_prob": false, "mlp_only_layers": []})");
  return config.with("head_dim", AttentionShape::of(config).kv.head_dim);
}

Config complete_hybrid(const Config& given) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 248320, "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
      "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "partial_rotary_factor": 0.25,
      "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
      "linear_num_key_heads": 16, "linear_num_value_heads": 32})");
  return with_layer_pattern(config, "linear_attention", "full_attention_interval", 4);
}

Config complete_next(const Config& given) {
  return complete_hybrid(given.with_defaults(R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
      "num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512, "norm_topk_prob": true,
      "shared_expert_intermediate_size": 512, "decoder_sparse_step": 1, "mlp_only_layers": []})"));
}

Config complete_multimodal(const Config& given) {
  const Config config = with_mrope(complete_hybrid(given), Json::array({11, 11, 10}), true);
  return config.has("vision_config") ? config.with_default("image_token_id", 248056) : config;
}

Config complete_qwen3_5(const Config& given) {
  return complete_multimodal(given.with_defaults(R"({
      "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32, "num_key_value_heads": 4})"));
}

Config complete_qwen3_5_moe(const Config& given) {
  return complete_multimodal(given.with_defaults(R"({
      "hidden_size": 2048, "num_hidden_layers": 40, "num_experts": 256, "num_experts_per_tok": 8,
      "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "norm_topk_prob": true})"));
}

constexpr QuantisationRules kRules{.routers = {".mlp.gate", ".shared_expert_gate"}, .never_cast = ".A_log"};

}  // namespace

std::vector<Block> qwen3_5_blocks(const Config& config, const Decoder& decoder, CacheLayout& cache) {
  return hybrid_blocks(config, decoder, cache, GatedDeltaNet::Inputs::separate);
}

void add_one_to_norms(Checkpoint& checkpoint) {
  for (const auto& [name, stored] : checkpoint.tensors()) {
    if (!name.ends_with("norm.weight") || name.ends_with("linear_attn.norm.weight") || is_tower(name))
      continue;
    checkpoint.define(name, stored, [](std::vector<float>& values) {
      for (float& value : values) value += 1;
    });
  }
}

const Family kQwen3Moe{build_moe, adapt_llama_names, complete_moe, kRules};
const Family kQwen3Next{build_hybrid<GatedDeltaNet::Inputs::per_key_head>, adapt_hybrid, complete_next,
                        kRules};
const Family kQwen35{build_hybrid<GatedDeltaNet::Inputs::separate>, adapt_qwen3_5, complete_qwen3_5, kRules,
                     &kQwen35Towers};
const Family kQwen35Moe{build_hybrid<GatedDeltaNet::Inputs::separate>, adapt_qwen3_5, complete_qwen3_5_moe,
                        kRules, &kQwen35Towers};

}  // namespace treadle
