// Llama, and the families that differ from it only in a detail of attention: Mistral, Qwen2 and Qwen3.

#include "layers/mlp.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

/// Sets what is particular to a family in the options of one layer's attention.
using Refinement = void (*)(const Config& config, const Weights& attention, int layer,
                            Attention::Options& options);

template <Refinement kRefine>
std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  return decoder.network([&](const Weights& layer, int index) {
    Attention::Options options{.norm = decoder.norm(layer["input_layernorm"]),
                               .rope = rope,
                               .needs_qkv_bias = config.flag("attention_bias", false)};
    kRefine(config, layer["self_attn"], index, options);
    return Block{{Attention(decoder.heads(), layer["self_attn"], cache, options)},
                 {Mlp::gated(config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]))}};
  });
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
  options.query_norm = attention["q_norm"].rms_norm(head_dim, options.norm.epsilon);
  options.key_norm = attention["k_norm"].rms_norm(head_dim, options.norm.epsilon);
}

}  // namespace

const Family kLlama{build<llama>, adapt_llama_names};
const Family kMistral{build<mistral>, adapt_llama_names};
const Family kQwen2{build<qwen2>, adapt_llama_names};
const Family kQwen3{build<qwen3>, adapt_llama_names};

}  // namespace treadle
