#include "models/shapes.h"

#include "core/error.h"

namespace treadle {
namespace {

constexpr std::pair<std::string_view, std::string_view> kShapes[] = {
    {"qwen3-0.6b", R"({
      "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072,
      "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
      "tie_word_embeddings": true, "rope_theta": 1e6, "max_position_embeddings": 40960})"},
    {"qwen3-8b", R"({
      "model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288,
      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
      "tie_word_embeddings": false, "rope_theta": 1e6, "max_position_embeddings": 40960})"},
    {"qwen3-30b-a3b", R"({
      "model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048, "moe_intermediate_size": 768,
      "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": true,
      "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936,
      "tie_word_embeddings": false, "rope_theta": 1e6, "max_position_embeddings": 40960})"},
    {"qwen3.5-0.8b", R"({
      "model_type": "qwen3_5", "num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 3584,
      "linear_num_key_heads": 16, "linear_num_value_heads": 16, "full_attention_interval": 4,
      "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256, "vocab_size": 248320,
      "tie_word_embeddings": true, "rope_theta": 1e7, "max_position_embeddings": 262144})"},
    {"qwen3.5-35b-a3b", R"({
      "model_type": "qwen3_5_moe", "num_hidden_layers": 40, "hidden_size": 2048, "moe_intermediate_size": 512,
      "num_experts": 256, "num_experts_per_tok": 8, "shared_expert_intermediate_size": 512,
      "linear_num_key_heads": 16, "linear_num_value_heads": 32, "full_attention_interval": 4,
      "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "vocab_size": 248320,
      "tie_word_embeddings": false, "rope_theta": 1e7, "max_position_embeddings": 262144})"},
    {"drama-3", R"({
      "model_type": "fish_omni", "num_hidden_layers": 40, "hidden_size": 2048, "moe_intermediate_size": 512,
      "num_experts": 256, "num_experts_per_tok": 8, "shared_expert_intermediate_size": 512,
      "linear_num_key_heads": 16, "linear_num_value_heads": 32, "full_attention_interval": 4,
      "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "vocab_size": 252288,
      "rope_theta": 1e7, "max_position_embeddings": 262144, "eos_token_id": 248046,
      "semantic_start_token_id": 248099, "semantic_end_token_id": 252194,
      "audio_decoder_config": {
        "dim": 2048, "n_head": 16, "n_local_heads": 2, "head_dim": 256, "intermediate_size": 6144,
        "norm_eps": 1e-6, "rope_base": 1e7, "rotary_percent": 0.25, "vocab_size": 4096, "num_codebooks": 10,
        "shared_enrichment_layers": 4, "vq_backbone_codebooks": 1}})"},
    {"gemma4-e4b", R"({
      "model_type": "gemma4_text", "num_hidden_layers": 42, "hidden_size": 2560, "intermediate_size": 10240,
      "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256, "sliding_window": 512,
      "global_head_dim": 512, "num_kv_shared_layers": 18, "hidden_size_per_layer_input": 256,
      "final_logit_softcapping": 30.0, "vocab_size": 262144, "tie_word_embeddings": true})"},
    {"gemma4-26b-a4b", R"({
      "model_type": "gemma4_text", "num_hidden_layers": 30, "hidden_size": 2816, "intermediate_size": 2112,
      "enable_moe_block": true, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704,
      "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256, "sliding_window": 1024,
      "num_global_key_value_heads": 2, "global_head_dim": 512, "attention_k_eq_v": true,
      "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30.0, "vocab_size": 262144,
      "tie_word_embeddings": true, "max_position_embeddings": 262144})"},
    {"llada2-mini", R"({"model_type": "llada2_moe", "num_hidden_layers": 20, "first_k_dense_replace": 1})"},
    {"diffusiongemma-26b-a4b", R"({
      "model_type": "diffusion_gemma", "num_hidden_layers": 30, "hidden_size": 2816, "intermediate_size": 2112,
      "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704, "num_attention_heads": 16,
      "num_key_value_heads": 8, "num_global_key_value_heads": 2, "sliding_window": 1024})"},
};

}  // namespace

Config config_of_shape(const std::string& name) {
  std::string known;
  for (const auto& [shape, json] : kShapes) {
    if (shape == name) return Config::of_model(Json::parse(json), name);
    known += fmt::format("{}{}", known.empty() ? "" : ", ", shape);
  }
  fail("unknown shape '{}'; use one of: {}", name, known);
}

}  // namespace treadle
