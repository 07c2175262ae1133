// Llama, except that some layers have no RoPE. docs/adding-a-model.md uses this file as its example.

#include "layers/mlp.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

/// Despite its name, `no_rope_layers` has a 1 for each layer that rotates.
bool rotates(const Config& config, int layer) {
  if (!config.has("no_rope_layers")) return (layer + 1) % config.size("no_rope_layer_interval") != 0;
  const Json::Array marks = config.list("no_rope_layers");
  if (layer >= std::ssize(marks) || (marks[layer] != Json(0) && marks[layer] != Json(1)))
    config.reject("no_rope_layers", "must have a 0 or a 1 for each layer");
  return marks[layer] == Json(1);
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  const bool has_window = config.flag("use_sliding_window", false);
  return decoder.network([&](const Weights& layer, int index) {
    const bool has_rope = rotates(config, index);
    const Attention attention(decoder.heads(), layer["self_attn"], cache,
                              {.norm = decoder.norm(layer["input_layernorm"]),
                               .rope = has_rope ? rope : Rope{},
                               .window = has_window ? window_of(config, index, !has_rope) : 0,
                               .needs_qkv_bias = config.flag("attention_bias", false)});
    return Block{{attention},
                 {Mlp::gated(config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]))}};
  });
}

Config complete(const Config& given) {
  return given.with_defaults(
      R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
      "rope_theta": 2e6, "no_rope_layer_interval": 4, "tie_word_embeddings": true})");
}

}  // namespace

const Family kSmolLm3{build, adapt_llama_names, complete};

}  // namespace treadle
