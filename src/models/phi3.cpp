#include "layers/mlp.h"
#include "layers/rope.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  const int width = decoder.shape().width;
  const int inner = config.size("intermediate_size");
  // Most releases state a window that no sequence can fill. Without it, a prefix can be resumed anywhere.
  const int window = config.count("sliding_window", 0);
  return decoder.network([&](const Weights& layer, int /*index*/) {
    const Attention attention(decoder.heads(), layer["self_attn"], cache,
                              {.norm = decoder.norm(layer["input_layernorm"]),
                               .rope = rope,
                               .window = window < context_in_use(config) ? window : 0,
                               .fused_qkv = "qkv_proj"});
    const Weights fused = layer["mlp.gate_up_proj"];
    const Linear up({{fused, 2 * inner, {{0, inner}}}, {fused, 2 * inner, {{inner, inner}}}}, width,
                    {decoder.norm(layer["post_attention_layernorm"]), gate_activation(config), Merge::gated});
    return Block{{attention}, {Mlp(up, Linear({{layer["mlp.down_proj"], width}}, inner, {}))}};
  });
}

Config complete(const Config& given) {
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const Config scaling = given.child("rope_scaling");
  Config config = given.with_default(kOriginal, scaling.size(kOriginal, 4096)).with_defaults(R"({
      "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
      "num_attention_heads": 32, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5})");
  // Early releases call LongRoPE by these other names.
  const std::string type = scaling.text(scaling.spelling({"rope_type", "type"}), "");
  if (type != "longrope" && type != "su" && type != "yarn") return config;
  return config.with("rope_scaling", scaling.with("type", "longrope").with("rope_type", "longrope").json());
}

}  // namespace

const Family kPhi3{build, adapt_llama_names, complete};

}  // namespace treadle
