// EAGLE-3 (arXiv 2503.01840): Llama layers over a token and a state, which is made from three of the target's
// residual streams at first, and is the drafter's own from then on.

#include "layers/mlp.h"
#include "models/drafters/parts.h"

namespace treadle {
namespace {

constexpr std::string_view kLayerIds = "eagle_aux_hidden_state_layer_ids";

DraftShape shape_of(const DraftParts& parts) {
  const Config& config = parts.config;
  const NetworkShape target = parts.target.shape();
  parts.expect(config.spelling({"target_hidden_size", "hidden_size"}), target.width, "width");
  // An id stands for the input of that layer.
  std::vector<int> blocks =
      parts.blocks(config.has(kLayerIds) ? config : config.child("eagle_config"), kLayerIds, 1);
  if (blocks.empty()) {
    for (const int id : {2, target.layers / 2, target.layers - 3})
      blocks.push_back(std::clamp(id, 0, target.layers) - 1);
  }
  return {.blocks = blocks,
          .state_width = config.size("hidden_size"),
          .vocabulary = config.size("draft_vocab_size", target.vocabulary),
          .most_drafts = kMostDraftsInTurn};
}

/// Otherwise its table, if it has one at all, is a frozen copy of the target's.
bool has_own_embedding(const Config& config) {
  const int width = config.size("hidden_size");
  return config.flag("embed_requires_grad", false) || config.size("target_hidden_size", width) != width;
}

class Eagle3 : public DraftNetwork {
 public:
  Eagle3(const DraftParts& parts, const Decoder& decoder, const Weights& model)
      : shape_(shape_of(parts)),
        norms_residual_(parts.config.flag("norm_before_residual", false)),
        norms_state_(parts.config.flag("norm_output", false)),
        merge_(load_merge(parts, decoder, model)),
        pair_{has_own_embedding(parts.config)
                  ? model["embed_tokens"].load_table(decoder.shape().vocabulary, shape_.state_width, false)
                  : parts.target.vocabulary().embedding,
              1, decoder.norm(model["layers.0.input_layernorm"]),
              decoder.norm(model["layers.0.hidden_norm"])},
        head_(load_head(parts, decoder.norm(model["norm"]))) {
    if (shape_.vocabulary != decoder.shape().vocabulary) {
      token_map_ = parts.upload_tokens(shape_.vocabulary, true);
      shape_.token_map = token_map_.as<int32_t>();
    }
    for (int index = 0; parts.config.flag("fc_norm", false) && index < std::ssize(shape_.blocks); ++index)
      feature_norms_.push_back(
          model["fc_norm"][index].rms_norm(parts.target.shape().width, decoder.epsilon()));
    const Rope rope = decoder.rope();
    for (int index = 0; index < decoder.shape().layers; ++index) {
      const Weights layer = model["layers"][index];
      // Only layers of Qwen3's kind have them.
      const auto head_norm = [&](const Weights& module) {
        return module.has("weight") ? decoder.head_norm(module) : Norm{};
      };
      const Attention attention(decoder.heads(), layer["self_attn"], parts.cache,
                                {.norm = index == 0 ? Norm{} : decoder.norm(layer["input_layernorm"]),
                                 .query_norm = head_norm(layer["self_attn.q_norm"]),
                                 .key_norm = head_norm(layer["self_attn.k_norm"]),
                                 .rope = rope,
                                 .window = window_of(parts.config, index, false),
                                 .needs_qkv_bias = parts.config.flag("attention_bias", false),
                                 .input_width = index == 0 ? 2 * shape_.state_width : 0,
                                 .remembers = true});
      layers_.push_back(
          {attention,
           {Mlp::gated(parts.config, layer["mlp"], decoder.norm(layer["post_attention_layernorm"]))}});
    }
  }

  const DraftShape& shape() const override { return shape_; }

  void remember(Step& step, const Tensor& features) const override {
    const Arena::Scope scope(step.arena());
    const Tensor state = step.arena().take(step.rows(), shape_.state_width, DType::f32);
    remember_in_layers(layers_, step, prepare(step, {features, state}), state);
  }

  void draft(Step& step, const Pass& pass) const override {
    const Arena::Scope scope(step.arena());
    run_layers(layers_, step, prepare(step, pass), pass.state);
    head_.write(step, pass.state, step.output_rows(), pass.logits);
    if (norms_state_) normalise(step, pass.state, head_.norm());
  }

 private:
  Linear load_merge(const DraftParts& parts, const Decoder& decoder, const Weights& model) const {
    const int inputs = static_cast<int>(shape_.blocks.size()) * parts.target.shape().width;
    const bool normed = parts.config.flag("norm_before_fc", false);
    return {{{model["fc"], shape_.state_width}},
            inputs,
            {.norm = normed ? model["input_norm"].rms_norm(inputs, decoder.epsilon()) : Norm{}}};
  }

  Linear load_head(const DraftParts& parts, const Norm& norm) const {
    const Weights own = parts.weights["lm_head"];
    const NetworkShape target = parts.target.shape();
    if (!own.has("weight") && shape_.vocabulary == target.vocabulary) {
      if (parts.config.flag("tie_word_embeddings", false) || shape_.state_width != target.width)
        return {pair_.table, norm};
      return parts.target.vocabulary().head.with_norm(norm);
    }
    return {{{own, shape_.vocabulary}}, shape_.state_width, {.norm = norm}};
  }

  /// Starts the residual stream in the pass's state, and returns the first layer's input.
  Tensor prepare(Step& step, const Pass& pass) const {
    if (pass.features) {
      Columns streams(pass.features);
      for (const Norm& norm : feature_norms_)
        normalise(step, streams.next(pass.features.cols / static_cast<int>(feature_norms_.size())), norm);
      merge_(step, pass.features, {pass.state});
    }
    const Tensor input = pair_(step, pass.state);
    if (norms_residual_) normalise(step, pass.state, pair_.state_norm);
    return input;
  }

  DraftShape shape_;
  bool norms_residual_;
  bool norms_state_;
  std::vector<Norm> feature_norms_;  ///< One for each stream, or none.
  Linear merge_;
  TokenAndState pair_;
  Linear head_;
  Buffer token_map_;
  std::vector<DraftLayer> layers_;
};

std::unique_ptr<DraftNetwork> build(const DraftParts& parts) {
  return std::make_unique<Eagle3>(parts, Decoder(parts.config, parts.weights), parts.weights["model"]);
}

void adapt(Checkpoint& checkpoint) {
  Json flat = checkpoint.config().json();
  const Config layer = checkpoint.config().child("transformer_layer_config");
  for (const auto& [key, value] : layer.json().as_object()) {
    if (flat[key].is_null()) flat.set(key, value);
  }
  const Config config = Config::of_model(flat, layer.path()).with_default("num_hidden_layers", 1);
  checkpoint.set_config(config);
  checkpoint.rename([&](const std::string& name) -> std::string {
    constexpr std::string_view kOnlyLayer = "midlayer.";
    if (name == "t2d" || name.starts_with("verifier")) return "";
    if (name.starts_with("embed_tokens.") && !has_own_embedding(config)) return "";
    if (name.starts_with("lm_head.")) return name;
    return name.starts_with(kOnlyLayer) ? "model.layers.0." + name.substr(kOnlyLayer.size())
                                        : "model." + name;
  });
}

}  // namespace

const DrafterFamily kEagle3{"eagle3", build, adapt, "d2t"};

}  // namespace treadle
