// Ministral 3 and Devstral 2, and the multimodal wrapper, whose text model may also be a plain Mistral.

#include "models/ministral3.h"

#include <fmt/core.h>

#include "layers/mlp.h"
#include "models/encoders/towers.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  return std::make_unique<Transformer>(decoder.shape(), decoder.vocabulary(),
                                       ministral3_blocks(config, decoder, cache));
}

Config complete(const Config& given) {
  return with_rope_parameters(given.with_defaults(R"({
      "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
      "rms_norm_eps": 1e-5, "rope_theta": 1e6,
      "rope_scaling": {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16384,
                       "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}})"));
}

Config complete_wrapper(const Config& given) {
  const Config text = given.child("text_config");
  const std::string type = text.text("model_type", "mistral");
  if (type == "ministral3") return complete(given);
  if (type != "mistral")
    text.reject("model_type", fmt::format("is '{}', but must be mistral or ministral3", type));
  return given;
}

}  // namespace

std::vector<Block> ministral3_blocks(const Config& config, const Decoder& decoder, CacheLayout& cache) {
  const Rope rope = decoder.rope();
  const Config parameters = config.child("rope_parameters");
  const auto growth = static_cast<float>(parameters.number("llama_4_scaling_beta", 0));
  const int period = growth != 0 ? parameters.size("original_max_position_embeddings") : 1;
  return decoder.blocks([&](const Weights& layer, int index) {
    return Block{{Attention(decoder.heads(), layer["self_attn"], cache,
                            {.norm = decoder.norm(layer["input_layernorm"]),
                             .rope = rope,
                             .window = window_of(config, index, true),
                             .query_growth = growth,
                             .growth_period = period})},
                 {Mlp::gated(config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]))}};
  });
}

const Family kMinistral3{build, adapt_llama_names, complete};
const Family kMistral3{
    .build = build, .adapt = adapt_wrapped_names, .complete = complete_wrapper, .towers = &kPixtralTowers};

}  // namespace treadle
