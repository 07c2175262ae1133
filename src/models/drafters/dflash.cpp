// DFlash (arXiv 2602.06036): Qwen3 layers that fill in a block of masks in one pass. What they know of the
// text before it, they get as keys and values made straight from the target's features.

#include <cmath>

#include "layers/mlp.h"
#include "models/drafters/parts.h"
#include "models/names.h"
#include "models/qwen3_moe.h"

namespace treadle {
namespace {

/// From the second block to the third from the end, in even steps.
std::vector<int> spread_blocks(int target_layers, int count) {
  if (count == 1) return {target_layers / 2};
  std::vector<int> blocks(count);
  for (int index = 0; index < count; ++index) {
    const double place = 1 + index * (target_layers - 4.0) / (count - 1);
    blocks[index] = std::clamp(static_cast<int>(std::lrint(place)), 0, target_layers - 1);
  }
  return blocks;
}

DraftShape shape_of(const DraftParts& parts) {
  const Config& config = parts.config;
  const NetworkShape target = parts.target.shape();
  if (config.count("markov_rank", 0) > 0) throw Misfit("it is a DSpark drafter, and those are not supported");
  parts.expect("hidden_size", target.width, "width");
  parts.expect("num_target_layers", target.layers, "number of layers");
  const Config own = config.child("dflash_config");
  const std::vector<int> blocks = parts.blocks(own, "target_layer_ids", 0);
  const int block_size = config.size_within(config.spelling({"runtime_block_size", "block_size"}), 2, 1024);
  return {.style = DraftShape::Style::block,
          .blocks = blocks.empty() ? spread_blocks(target.layers, layer_count(config)) : blocks,
          .vocabulary = target.vocabulary,
          .most_drafts = block_size - 1,
          .mask_token = own.size_within("mask_token_id", 0, target.vocabulary - 1)};
}

class DFlash : public DraftNetwork {
 public:
  DFlash(const DraftParts& parts, const Decoder& decoder, const Weights& model)
      : shape_(shape_of(parts)),
        width_(decoder.shape().width),
        vocabulary_(parts.target.vocabulary()),
        merge_({{model["fc"], width_}}, static_cast<int>(shape_.blocks.size()) * width_, {}),
        context_norm_(decoder.norm(model["hidden_norm"])) {
    const Config& config = parts.config;
    vocabulary_.head = vocabulary_.head.with_norm(decoder.norm(model["norm"]));
    vocabulary_.logit_cap = logit_cap_of(config);
    const Rope rope = decoder.rope();
    for (int index = 0; index < decoder.shape().layers; ++index) {
      const Weights layer = model["layers"][index];
      Attention::Options options = qwen3::attention_options(config, decoder, layer, rope);
      options.window = config.count("draft_window_size", window_of(config, index, false));
      options.remembers = true;
      options.causal = config.flag(config.spelling({"causal", "is_causal"}), false);
      const Attention attention(decoder.heads(), layer["self_attn"], parts.cache, options);
      layers_.push_back(
          {attention, {Mlp::gated(config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]))}});
    }
  }

  const DraftShape& shape() const override { return shape_; }

  void remember(Step& step, const Tensor& features) const override {
    const Arena::Scope scope(step.arena());
    const Tensor context = step.arena().take(step.rows(), width_, DType::f32);
    merge_(step, features, {context});
    for (const DraftLayer& layer : layers_) layer.attention.remember(step, context, context_norm_);
  }

  void draft(Step& step, const Pass& pass) const override {
    const Arena::Scope scope(step.arena());
    const Tensor hidden = step.arena().take(step.rows(), width_, DType::f32);
    step.look_up(vocabulary_.embedding, vocabulary_.embedding_scale, hidden);
    run_layers(layers_, step, hidden, hidden);
    vocabulary_.logits(step, hidden, step.output_rows(), pass.logits);
  }

 private:
  DraftShape shape_;
  int width_;
  Vocabulary vocabulary_;
  Linear merge_;
  Norm context_norm_;
  std::vector<DraftLayer> layers_;
};

std::unique_ptr<DraftNetwork> build(const DraftParts& parts) {
  return std::make_unique<DFlash>(parts, Decoder(parts.config, parts.weights), parts.weights["model"]);
}

void adapt(Checkpoint& checkpoint) {
  // Writers differ on which settings go inside `dflash_config`.
  const Config own = checkpoint.config().child("dflash_config");
  Config config = checkpoint.config();
  for (const auto& [key, value] : own.json().as_object()) config = config.with(key, value);
  checkpoint.set_config(config.with_defaults(R"({
      "hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 5, "num_attention_heads": 32,
      "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 1e7, "vocab_size": 248320, "block_size": 16})"));
  adapt_llama_names(checkpoint);
}

}  // namespace

const DrafterFamily kDFlash{"dflash", build, adapt};

}  // namespace treadle
