#include "layers/moe.h"
#include "models/decoder.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

constexpr double kSwigluSlope = 1.702;
constexpr int kBlockBytes = 16;  // 32 codes of mxfp4

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  if (config.number("swiglu_alpha", kSwigluSlope) != kSwigluSlope)
    config.reject("swiglu_alpha", "must be 1.702");
  const Decoder decoder(config, weights);
  const Rope rope = decoder.rope();
  Routing routing = routing_of(config, "num_local_experts");
  routing.normalize = true;  // Which makes it a softmax over the chosen logits alone.
  return decoder.network([&](const Weights& layer, int index) {
    const Attention attention(decoder.heads(), layer["self_attn"], cache,
                              {.norm = decoder.norm(layer["input_layernorm"]),
                               .rope = rope,
                               .window = window_of(config, index, false),
                               .sinks = layer.upload(layer.values("self_attn.sinks", decoder.heads().heads)),
                               .needs_qkv_bias = config.flag("attention_bias", true)});
    const Moe experts(config, layer["mlp.router"], layer["mlp.experts"],
                      {.norm = decoder.norm(layer["post_attention_layernorm"]),
                       .routing = routing,
                       .inner_key = "intermediate_size",
                       .swiglu_limit = static_cast<float>(config.positive("swiglu_limit", 7)),
                       .needs_bias = true});
    return Block{{attention}, {experts}};
  });
}

/// Hugging Face stores a float stack as [experts, inputs, outputs], and an mxfp4 one as bytes in
/// [experts, outputs, blocks, 16], which are MLX's words as they stand.
void adapt_stack(Checkpoint& checkpoint, const std::string& module) {
  StoredTensor weight = checkpoint.find(module + ".weight");
  if (weight.float_type()) return checkpoint.mark_transposed(module);
  if (weight.type != "U8" || weight.shape.size() != 4 || weight.shape[3] != kBlockBytes) return;
  weight.type = "U32";
  weight.shape = {weight.shape[0], weight.shape[1], weight.shape[2] * kBlockBytes / 4};
  checkpoint.define(module + ".weight", weight);
}

/// Takes every second number of the fused bias, from `first` on.
void define_bias(Checkpoint& checkpoint, const std::string& name, StoredTensor fused, size_t first) {
  fused.shape.back() /= 2;
  checkpoint.define(name, fused, [first](std::vector<float>& values) {
    for (size_t index = 0; index < values.size() / 2; ++index) values[index] = values[2 * index + first];
    values.resize(values.size() / 2);
  });
}

void adapt(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  const Config& config = checkpoint.config();
  for (int layer = 0; layer < layer_count(config); ++layer) {
    const std::string experts = "model.layers." + std::to_string(layer) + ".mlp.experts.";
    checkpoint.mark_interleaved(experts + "gate_up_proj");
    if (!checkpoint.has(experts + "gate_up_proj.weight")) continue;
    adapt_stack(checkpoint, experts + "gate_up_proj");
    adapt_stack(checkpoint, experts + "down_proj");
    const StoredTensor& bias =
        checkpoint.find(experts + "gate_up_proj.bias",
                        {config.size("num_local_experts"), int64_t{2} * config.size("intermediate_size")});
    define_bias(checkpoint, experts + "gate_proj.bias", bias, 0);
    define_bias(checkpoint, experts + "up_proj.bias", bias, 1);
  }
  checkpoint.rename([](const std::string& name) { return name.ends_with(".gate_up_proj.bias") ? "" : name; });
}

Config complete(const Config& given) {
  const Config config =
      given.with_default("num_local_experts", given.count("num_experts", 128)).with_defaults(R"({
      "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
      "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
      "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_experts_per_tok": 4, "rope_theta": 150000,
      "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0,
                       "truncate": false, "original_max_position_embeddings": 4096}})");
  return with_layer_pattern(config, "sliding_attention", "sliding_window_pattern", 2);
}

}  // namespace

const Family kGptOss{build, adapt, complete, {.routers = {".mlp.router"}}};

}  // namespace treadle
