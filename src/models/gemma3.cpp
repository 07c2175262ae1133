#include <cmath>

#include "layers/mlp.h"
#include "layers/rope.h"
#include "models/decoder.h"
#include "models/encoders/towers.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  if (config.flag("use_bidirectional_attention", false))
    config.reject("use_bidirectional_attention", "marks an embedding model, which cannot generate text");
  if (config.has("attn_logit_softcapping"))
    config.reject("attn_logit_softcapping", "must be null: Gemma 3 does not cap attention scores");
  const Decoder decoder(config, weights);
  const int width = decoder.shape().width;
  const int head_dim = decoder.heads().kv.head_dim;
  // In both layouts every norm multiplies by 1 + weight.
  const auto norm = [&](const Weights& module, int size) {
    std::vector<float> weight = module.values("weight", size);
    for (float& value : weight) value += 1;
    return module.rms_norm(weight, decoder.epsilon());
  };
  const Rope global = decoder.rope();
  const Config local_parameters = config.child("rope_parameters")
                                      .child("sliding_attention")
                                      .with("rope_theta", config.positive("rope_local_base_freq"));
  const Rope local = RopeTable::of(config, local_parameters, head_dim).upload(weights);

  Vocabulary vocabulary = Vocabulary::load(config, width, weights["model.embed_tokens"], weights["lm_head"],
                                           norm(weights["model.norm"], width));
  vocabulary.embedding_scale = std::sqrt(static_cast<float>(width));
  vocabulary.logit_cap = logit_cap_of(config);
  return decoder.network(vocabulary, [&](const Weights& layer, int index) {
    const Attention attention(
        decoder.heads(), layer["self_attn"], cache,
        {.norm = norm(layer["input_layernorm"], width),
         .query_norm = norm(layer["self_attn.q_norm"], head_dim),
         .key_norm = norm(layer["self_attn.k_norm"], head_dim),
         .rope = has_layer_type(config, index, "sliding_attention") ? local : global,
         .window = window_of(config, index, false),
         .scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar"))),
         .needs_qkv_bias = config.flag("attention_bias", false)});
    const Mlp mlp = Mlp::gated(config, layer["mlp"], norm(layer["pre_feedforward_layernorm"], width));
    return Block{{attention, norm(layer["post_attention_layernorm"], width)},
                 {mlp, norm(layer["post_feedforward_layernorm"], width)}};
  });
}

Config complete(const Config& given) {
  const Config global = given.child("rope_parameters").child("full_attention");
  const Config local = given.child("rope_parameters").child("sliding_attention");
  Config config = given.with_defaults(R"({
      "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
      "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
      "query_pre_attn_scalar": 256})");
  config = config.with("rope_theta", global.positive("rope_theta", given.positive("rope_theta", 1e6)))
               .with("rope_local_base_freq",
                     local.positive("rope_theta", given.positive("rope_local_base_freq", 1e4)));
  if (!given.has("rope_scaling") && global.has("factor")) config = config.with("rope_scaling", global.json());
  // mlx-vlm looks for it in text_config, where this copies it.
  if (given.has("mm_tokens_per_image"))
    config = config.with("mm_tokens_per_image", given.size("mm_tokens_per_image"));
  return with_layer_pattern(config, "sliding_attention", "sliding_window_pattern", 6);
}

}  // namespace

const Family kGemma3{
    .build = build, .adapt = adapt_wrapped_names, .complete = complete, .towers = &kGemma3Towers};

}  // namespace treadle
