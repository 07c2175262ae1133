#include <cmath>

#include "layers/attention.h"
#include "layers/mlp.h"
#include "models/family.h"
#include "models/transformer.h"

namespace treadle {
namespace {

class Gpt2 : public Transformer {
 public:
  Gpt2(const NetworkShape& shape, const Vocabulary& vocabulary, std::vector<Block> blocks,
       const Projection& positions)
      : Transformer(shape, vocabulary, std::move(blocks)), positions_(positions) {}

 private:
  void embed(Step& step, const Tensor& hidden) const override {
    Transformer::embed(step, hidden);
    step.backend().embed({.table = positions_.matrix,
                          .ids = step.batch(0).positions,
                          .output = hidden,
                          .accumulate = true,
                          .lora = step.adapted(positions_.lora)});
  }

  Projection positions_;
};

float attention_scale(const Config& config, int head_dim, int layer) {
  const float scale =
      config.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<float>(head_dim)) : 1;
  return config.flag("scale_attn_by_inverse_layer_idx", false) ? scale / static_cast<float>(layer + 1)
                                                               : scale;
}

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  const NetworkShape shape{
      .layers = config.size(config.spelling({"n_layer", "num_hidden_layers"})),
      .width = config.size(config.spelling({"n_embd", "hidden_size"})),
      .vocabulary = config.size("vocab_size"),
      .context = config.size(config.spelling({"n_positions", "max_position_embeddings", "n_ctx"}), 1024),
      .context_is_hard = true};
  const std::string_view heads_key = config.spelling({"n_head", "num_attention_heads"});
  const int head_count = config.size(heads_key);
  const AttentionShape heads{shape.width, head_count, {head_count, shape.width / head_count}};
  heads.check(config, heads_key);
  const int inner = config.size("n_inner", 4 * shape.width);
  const Activation activation = activation_of(config, "activation_function", "gelu_new");
  const auto epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5));
  const auto norm = [&](const Weights& module) { return module.layer_norm(shape.width, epsilon); };

  const Weights model = weights["model"];
  const auto vocabulary =
      Vocabulary::load(config, shape.width, model["wte"], weights["lm_head"], norm(model["ln_f"]));
  std::vector<Block> blocks;
  for (int index = 0; index < shape.layers; ++index) {
    const Weights layer = model["h"][index];
    blocks.push_back(
        {{Attention(heads, layer["attn"], cache,
                    {.norm = norm(layer["ln_1"]),
                     .scale = attention_scale(config, heads.kv.head_dim, index),
                     .needs_qkv_bias = true,
                     .fused_qkv = "c_attn",
                     .output = "c_proj"})},
         {Mlp(Linear({{layer["mlp.c_fc"], inner}}, shape.width,
                     {.norm = norm(layer["ln_2"]), .activation = activation, .needs_bias = true}),
              Linear({{layer["mlp.c_proj"], shape.width}}, inner, {.needs_bias = true}))}});
  }
  return std::make_unique<Gpt2>(shape, vocabulary, std::move(blocks),
                                model["wpe"].load_table(shape.context, shape.width, false));
}

void adapt(Checkpoint& checkpoint) {
  const bool tied = checkpoint.config().flag("tie_word_embeddings", true);
  checkpoint.rename([&](std::string name) -> std::string {
    if (name.starts_with("lm_head.")) return tied ? "" : name;
    if (name.starts_with("model.")) return name;
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias"))
      return "";  // Stored causal masks.
    name = "model." + (name.starts_with("transformer.") ? name.substr(name.find('.') + 1) : name);
    // Hugging Face keeps these projections as "Conv1D" modules, the other way round.
    if (name.find(".c_") != std::string::npos) checkpoint.mark_transposed(name.substr(0, name.rfind('.')));
    return name;
  });
}

}  // namespace

const Family kGpt2{build, adapt};

}  // namespace treadle
