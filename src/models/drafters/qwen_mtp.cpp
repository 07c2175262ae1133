// The head with which Qwen3.5 and Qwen3-Next predict further tokens: their own full-attention layer, over a
// token and the final state that led to it.

#include "models/drafters/parts.h"
#include "models/family.h"
#include "models/names.h"
#include "models/qwen3_moe.h"

namespace treadle {
namespace {

class QwenMtp : public DraftNetwork {
 public:
  QwenMtp(const DraftParts& parts, const Decoder& decoder, const Weights& model)
      : shape_{.blocks = {parts.target.shape().layers - 1},
               .state_width = decoder.shape().width,
               .vocabulary = decoder.shape().vocabulary,
               .most_drafts = kMostDraftsInTurn},
        target_(parts.target.vocabulary()),
        pair_{target_.embedding, target_.embedding_scale, decoder.norm(model["pre_fc_norm_embedding"]),
              decoder.norm(model["pre_fc_norm_hidden"])},
        merge_({{model["fc"], shape_.state_width}}, 2 * shape_.state_width, {}),
        norm_(decoder.norm(model["norm"])) {
    const Rope rope = decoder.rope();
    for (int index = 0; index < decoder.shape().layers; ++index) {
      const Weights layer = model["layers"][index];
      Attention::Options options = qwen3::attention_options(parts.config, decoder, layer, rope);
      options.gate = Attention::Gate::in_queries;
      options.remembers = true;
      const Attention attention(decoder.heads(), layer["self_attn"], parts.cache, options);
      layers_.push_back({attention, qwen3::feed_forward(parts.config, decoder, layer, index)});
    }
  }

  const DraftShape& shape() const override { return shape_; }

  void remember(Step& step, const Tensor& features) const override {
    const Arena::Scope scope(step.arena());
    merge(step, {.features = features}, features);
    remember_in_layers(layers_, step, features, features);
  }

  void draft(Step& step, const Pass& pass) const override {
    const Arena::Scope scope(step.arena());
    merge(step, pass, pass.state);
    run_layers(layers_, step, pass.state, pass.state);
    normalise(step, pass.state, norm_);
    target_.head.with_norm({}).write(step, pass.state, step.output_rows(), pass.logits);
  }

 private:
  void merge(Step& step, const Pass& pass, const Tensor& hidden) const {
    merge_(step, pair_(step, final_state(step, target_, pass)), {hidden});
  }

  DraftShape shape_;
  Vocabulary target_;
  TokenAndState pair_;
  Linear merge_;
  Norm norm_;
  std::vector<DraftLayer> layers_;
};

std::unique_ptr<DraftNetwork> build(const DraftParts& parts) {
  const std::string family = family_name(parts.target_config);
  if (!family.starts_with("qwen3_5") && family != "qwen3_next")
    throw Misfit(fmt::format("it is for the qwen3_5 and qwen3_next families, but the model's is {}", family));
  parts.expect("hidden_size", parts.target.shape().width, "width");
  return std::make_unique<QwenMtp>(parts, Decoder(parts.config, parts.weights), parts.weights["model"]);
}

void adapt(Checkpoint& checkpoint) {
  const Config given = checkpoint.config();
  const bool sparse = given.count("num_experts", 0) > 0;
  const Family& family = given.text("model_type", "") == "qwen3_next" ? kQwen3Next
                         : sparse                                     ? kQwen35Moe
                                                                      : kQwen35;
  // If the model has experts at all, the head has.
  checkpoint.set_config(family.complete(given)
                            .with("num_hidden_layers", std::max(1, given.count("mtp_num_hidden_layers", 1)))
                            .with("mlp_only_layers", Json::array())
                            .with("decoder_sparse_step", 1));
  checkpoint.set_quantisation_rules(family.quantisation);

  constexpr std::string_view kPrefix = "mtp.";
  const bool original = has_mtp_head(checkpoint);
  if (original)
    checkpoint.rename([&](const std::string& name) {
      return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : "";
    });
  adapt_llama_names(checkpoint);
  // As in the model itself, the original norms multiply by 1 + weight, and a split folder stores the sum.
  for (const auto& [name, stored] : checkpoint.tensors()) {
    if (!original || name.find("norm") == std::string::npos) continue;
    checkpoint.define(name, stored, [](std::vector<float>& values) {
      for (float& value : values) value += 1;
    });
  }
}

}  // namespace

const DrafterFamily kQwenMtp{"mtp", build, adapt};

}  // namespace treadle
