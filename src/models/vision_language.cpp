// Families that are another's language model with an image encoder beside it.

#include "models/decoder.h"
#include "models/encoders/towers.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

template <const Family& kText>
std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  return kText.build(config, weights, cache);
}

void adapt_qwen(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  checkpoint.set_mlx_prefix("language_model.");
}

void adapt_qwen_moe(Checkpoint& checkpoint) {
  adapt_qwen(checkpoint);
  // The published experts are [experts, inputs, outputs]. As in transformers, only their shape tells.
  const int width = checkpoint.config().size("hidden_size");
  for (const auto& [name, stored] : checkpoint.tensors()) {
    if (stored.shape.size() != 3) continue;
    if ((name.ends_with(".experts.gate_up_proj.weight") && stored.shape[2] != width) ||
        (name.ends_with(".experts.down_proj.weight") && stored.shape[1] != width))
      checkpoint.mark_transposed(name.substr(0, name.rfind('.')));
  }
}

void adapt_idefics3(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  checkpoint.set_mlx_prefix("language_model.", "model.");
}

/// mlx-vlm reads the sections from `rope_scaling` and its type from `type`, and knows a tower only by the
/// model's type.
Config complete_qwen(const Config& given, const Json& sections, bool interleaved) {
  const Config config = with_mrope(given.with_default("image_token_id", 151655), sections, interleaved);
  const Config rope = config.child("rope_parameters");
  Json json = config.with("rope_scaling", rope.with("type", rope.text("rope_type")).json()).json();
  if (json["vision_config"].is_object() && config.has("model_type"))
    json.find("vision_config")->set("model_type", config.text("model_type"));
  return {std::move(json), config.path()};
}

Config complete_qwen2_5_vl(const Config& given) {
  return complete_qwen(given.with_defaults(R"({
      "vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80,
      "num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 32768,
      "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_window_layers": 80})"),
                       Json::array({16, 24, 24}), false);
}

Config complete_qwen3_vl(const Config& given) {
  return complete_qwen(given.with_defaults(R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 128000,
      "rms_norm_eps": 1e-6, "rope_theta": 5e5})"),
                       Json::array({24, 20, 20}), true);
}

Config complete_qwen3_vl_moe(const Config& given) {
  const Config config =
      given.with_default("num_experts", given.count("num_local_experts", 60)).with_defaults(R"({
      "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24, "num_attention_heads": 16,
      "num_key_value_heads": 16, "moe_intermediate_size": 1408, "num_experts_per_tok": 4,
      "decoder_sparse_step": 1, "mlp_only_layers": []})");
  return complete_qwen3_vl(
      config.with("head_dim", AttentionShape::of(config).kv.head_dim).with("norm_topk_prob", true));
}

Config complete_idefics3(const Config& given) {
  if (const Config text = given.child("text_config"); text.text("model_type", "llama") != "llama")
    text.reject("model_type", "must be 'llama' in this family");
  return given.with_defaults(R"({
      "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "image_token_id": 128257,
      "scale_factor": 2})");
}

}  // namespace

const Family kIdefics3{.build = build<kLlama>,
                       .adapt = adapt_idefics3,
                       .complete = complete_idefics3,
                       .towers = &kIdefics3Towers};
const Family kQwen25Vl{
    .build = build<kQwen2>, .adapt = adapt_qwen, .complete = complete_qwen2_5_vl, .towers = &kQwen25Towers};
const Family kQwen3Vl{
    .build = build<kQwen3>, .adapt = adapt_qwen, .complete = complete_qwen3_vl, .towers = &kQwen3Towers};
const Family kQwen3VlMoe{.build = build<kQwen3Moe>,
                         .adapt = adapt_qwen_moe,
                         .complete = complete_qwen3_vl_moe,
                         .quantisation = {.routers = {".mlp.gate"}},
                         .towers = &kQwen3Towers};

}  // namespace treadle
