// Llama, and the families that differ from it only in a detail of attention: Mistral, Qwen2 and Qwen3.

#include "layers/pre_norm_block.h"
#include "layers/rope.h"
#include "models/family.h"
#include "models/transformer.h"

namespace treadle {
namespace {

/// Sets what is particular to a family in the options of one layer's attention.
using Refinement = void (*)(const Config& config, const Weights& attention, int layer,
                            Attention::Options& options);

float epsilon_of(const Config& config) {
  return static_cast<float>(config.number("rms_norm_eps", 1e-6));
}

template <Refinement kRefine>
std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const AttentionShape heads = AttentionShape::of(config);
  const NetworkShape shape{config.size("num_hidden_layers"), heads.width, config.size("vocab_size"),
                           trained_context(config)};
  const Rope rope = RopeTable::of(config, heads.kv.head_dim).upload(weights);
  const auto norm = [&](const Weights& module) { return module.rms_norm(shape.width, epsilon_of(config)); };

  const Weights model = weights["model"];
  const auto vocabulary =
      Vocabulary::load(config, shape.width, model["embed_tokens"], weights["lm_head"], norm(model["norm"]));
  std::vector<PreNormBlock> blocks;
  for (int index = 0; index < shape.layers; ++index) {
    const Weights layer = model["layers"][index];
    Attention::Options options{.norm = norm(layer["input_layernorm"]),
                               .rope = rope,
                               .needs_qkv_bias = config.flag("attention_bias", false)};
    kRefine(config, layer["self_attn"], index, options);
    blocks.push_back({Attention(heads, layer["self_attn"], cache, options),
                      Mlp::gated(config, layer["mlp"], norm(layer["post_attention_layernorm"]))});
  }
  return std::make_unique<Transformer<PreNormBlock>>(shape, vocabulary, std::move(blocks));
}

void llama(const Config& config, const Weights& /*attention*/, int layer, Attention::Options& options) {
  options.window = window_of(config, layer, false);
}

void mistral(const Config& config, const Weights& /*attention*/, int layer, Attention::Options& options) {
  options.window = window_of(config, layer, true);
}

int qwen_window(const Config& config, int layer) {
  if (!config.flag("use_sliding_window", false)) return 0;
  return window_of(config, layer, layer >= config.count("max_window_layers", 28));
}

void qwen2(const Config& config, const Weights& /*attention*/, int layer, Attention::Options& options) {
  options.window = qwen_window(config, layer);
  options.needs_qkv_bias = true;
}

void qwen3(const Config& config, const Weights& attention, int layer, Attention::Options& options) {
  const int head_dim = AttentionShape::of(config).kv.head_dim;
  options.window = qwen_window(config, layer);
  options.query_norm = attention["q_norm"].rms_norm(head_dim, epsilon_of(config));
  options.key_norm = attention["k_norm"].rms_norm(head_dim, epsilon_of(config));
}

}  // namespace

void adapt_llama_names(Checkpoint& checkpoint) {
  const bool tied = checkpoint.config().flag("tie_word_embeddings", false);
  checkpoint.rename([&](std::string name) -> std::string {
    for (const std::string_view prefix : {"language_model.", "model.language_model.", "model."}) {
      if (name.starts_with(prefix)) name.erase(0, prefix.size());
    }
    if (name.starts_with("lm_head.")) return tied ? "" : name;
    return name.ends_with("rotary_emb.inv_freq") ? "" : "model." + name;
  });
}

const Family kLlama{build<llama>, adapt_llama_names};
const Family kMistral{build<mistral>, adapt_llama_names};
const Family kQwen2{build<qwen2>, adapt_llama_names};
const Family kQwen3{build<qwen3>, adapt_llama_names};

}  // namespace treadle
