#include <cmath>

#include "layers/mlp.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

Xielu xielu_of(const Weights& weights) {
  const auto scalar = [&](std::string_view name) { return weights.array(name, {})[0]; };
  const auto softplus = [](float value) { return value > 20 ? value : std::log1p(std::exp(value)); };
  const float beta = weights.has("beta") ? scalar("beta") : 0.5F;
  return {.positive = softplus(scalar("alpha_p")),
          .negative = beta + softplus(scalar("alpha_n")),
          .beta = beta,
          .epsilon = weights.has("eps") ? scalar("eps") : -1e-6F};
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  if (config.text("hidden_act", "xielu") != "xielu") config.reject("hidden_act", "must be xielu");
  if (config.flag("post_norm", false)) config.reject("post_norm", "must be false");
  if (!config.flag("qk_norm", true)) config.reject("qk_norm", "must be true");
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  const int width = decoder.shape().width;
  const int inner = config.size("intermediate_size");
  const bool bias = config.flag("mlp_bias", false);
  return decoder.network([&](const Weights& layer, int /*index*/) {
    const Attention attention(decoder.heads(), layer["self_attn"], cache,
                              {.norm = decoder.norm(layer["attention_layernorm"]),
                               .query_norm = decoder.head_norm(layer["self_attn.q_norm"]),
                               .key_norm = decoder.head_norm(layer["self_attn.k_norm"]),
                               .rope = rope,
                               .needs_qkv_bias = config.flag("attention_bias", false)});
    const Linear up({{layer["mlp.up_proj"], inner}}, width,
                    {.norm = decoder.norm(layer["feedforward_layernorm"]), .needs_bias = bias});
    const Linear down({{layer["mlp.down_proj"], width}}, inner, {.needs_bias = bias});
    return Block{{attention}, {Mlp(up, down, xielu_of(layer["mlp.act_fn"]))}};
  });
}

void adapt(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  for (const auto& [name, stored] : checkpoint.tensors()) {
    if (name.find(".act_fn.") == std::string::npos || stored.shape != Shape{1}) continue;
    StoredTensor scalar = stored;
    scalar.shape = {};
    checkpoint.define(name, scalar);
  }
}

Config complete(const Config& given) {
  const Config config = given.with_defaults(R"({
      "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "max_position_embeddings": 65536, "rms_norm_eps": 1e-5, "mlp_bias": false,
      "attention_bias": false, "post_norm": false, "qk_norm": true, "rope_theta": 12e6,
      "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 8192,
                       "low_freq_factor": 1.0, "high_freq_factor": 4.0}})");
  return config.with("num_key_value_heads", AttentionShape::of(config).kv.heads);
}

}  // namespace

const Family kApertus{build, adapt, complete};

}  // namespace treadle
