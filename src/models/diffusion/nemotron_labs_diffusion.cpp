// NVIDIA's Nemotron Labs Diffusion: Ministral 3's stack, trained to be run both causally and in blocks.

#include "models/diffusion/network.h"
#include "models/family.h"
#include "models/ministral3.h"
#include "models/names.h"

namespace treadle {
namespace {

DiffusionProfile profile_of(const Config& config) {
  if (const std::string paradigm = config.text("dlm_paradigm", "bidirectional");
      paradigm != "bidirectional" && paradigm != "autoregressive")
    config.reject("dlm_paradigm", "must be bidirectional or autoregressive");
  DiffusionProfile profile =
      DiffusionProfile::of_masked(DiffusionProfile::Kind::anchored, config,
                                  {.generation_mode = config.text("default_generation_mode", "ar"),
                                   .diffusion_sampler = config.text("default_diffusion_sampler", "native"),
                                   .threshold = 0.9F,
                                   .min_threshold = 0.45F});
  profile.leniency = static_cast<float>(config.positive("default_diffusion_sampling_scaling_factor", 2));
  return profile;
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  // With int8 inputs to attention, a row of a block now and then misses the bound.
  static constexpr std::string_view kAttention[] = {"self_attn"};
  const Decoder decoder(config, weights.with(Precision::beyond_int8, kAttention));
  const Vocabulary vocabulary =
      Vocabulary::load(config, decoder.shape().width, weights["model.embed_tokens"],
                       weights["diffusion_head"], decoder.norm(weights["model.norm"]));
  return std::make_unique<DiffusionNetwork>(decoder.shape(), vocabulary,
                                            ministral3_blocks(config, decoder, cache), profile_of(config));
}

void adapt(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  const bool tied = checkpoint.config().flag("tie_word_embeddings", false);
  checkpoint.rename([&](const std::string& name) -> std::string {
    constexpr std::string_view kStack = "model.encoder.";
    if (name.ends_with(".k_scale") || name.ends_with(".v_scale")) return "";
    if (name.starts_with("model.diffusion_head.")) return tied ? "" : name.substr(name.find('.') + 1);
    return name.starts_with(kStack) ? "model." + name.substr(kStack.size()) : name;
  });
  checkpoint.set_mlx_prefix("language_model.");
}

Config complete(const Config& given) {
  return with_rope_parameters(given.with_defaults(R"({
      "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
      "rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": false, "mask_token_id": 100,
      "eos_token_id": 11})"));
}

}  // namespace

const Family kNemotronLabsDiffusion{build, adapt, complete};

}  // namespace treadle
