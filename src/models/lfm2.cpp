#include "core/arithmetic.h"
#include "layers/mlp.h"
#include "layers/recurrent.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

int inner_width(const Config& config) {
  const int stated = config.size("block_ff_dim");
  if (!config.flag("block_auto_adjust_ff_dim", true)) return stated;
  const int reduced = 2 * stated / 3;
  if (!config.has("block_ffn_dim_multiplier")) return reduced;
  const double scaled = config.positive("block_ffn_dim_multiplier") * reduced;
  if (scaled < 1 || scaled > 1e8)
    config.reject("block_ffn_dim_multiplier", "gives the MLP an impossible width");
  return round_up(static_cast<int>(scaled), config.size("block_multiple_of"));
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  const int width = decoder.shape().width;
  const int inner = inner_width(config);
  const auto mixer = [&](const Weights& layer, int index) -> Branch {
    const Norm norm = decoder.norm(layer["operator_norm"]);
    if (has_layer_type(config, index, "conv")) return {ShortConvolution(config, layer["conv"], cache, norm)};
    return {Attention(decoder.heads(), layer["self_attn"], cache,
                      {.norm = norm,
                       .query_norm = decoder.head_norm(layer["self_attn.q_layernorm"]),
                       .key_norm = decoder.head_norm(layer["self_attn.k_layernorm"]),
                       .rope = rope,
                       .output = "out_proj"})};
  };
  return decoder.network(decoder.vocabulary("embedding_norm"), [&](const Weights& layer, int index) {
    const Weights mlp = layer["feed_forward"];
    const Linear up({{mlp["w1"], inner}, {mlp["w3"], inner}}, width,
                    {decoder.norm(layer["ffn_norm"]), Activation::silu, Merge::gated});
    return Block{mixer(layer, index), {Mlp(up, Linear({{mlp["w2"], width}}, inner, {}))}};
  });
}

void adapt(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  adapt_convolutions(checkpoint, ".conv.weight");
}

Config complete(const Config& given) {
  Config config = given.with_defaults(R"({
      "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000, "norm_eps": 1e-5,
      "rope_theta": 1e6, "conv_bias": false, "conv_L_cache": 3, "block_multiple_of": 256,
      "block_ffn_dim_multiplier": 1.0, "block_auto_adjust_ff_dim": true})");
  config = config.with("block_ff_dim", config.size(config.spelling({"block_ff_dim", "intermediate_size"})))
               .with("block_dim", config.size("hidden_size"));
  if (config.has("tie_embedding"))
    config = config.with("tie_word_embeddings", config.flag("tie_embedding", true));
  if (config.has("layer_types")) return config;
  Json types;
  for (int layer = 0; layer < layer_count(config); ++layer) {
    const bool attends = !config.has("full_attn_idxs") || lists_layer(config, "full_attn_idxs", layer);
    types.push_back(attends ? "full_attention" : "conv");
  }
  return config.with("layer_types", types);
}

}  // namespace

const Family kLfm2{build, adapt, complete};

}  // namespace treadle
