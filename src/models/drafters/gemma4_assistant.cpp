// Gemma 4's assistant: narrow Gemma layers that have no keys or values, and attend to the target's.

#include "backend/shortlist_ops.h"
#include "layers/mlp.h"
#include "layers/rope.h"
#include "models/drafters/parts.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

/// Scores clusters of tokens, and then only the tokens of the best clusters.
class CentroidHead {
 public:
  CentroidHead(const DraftParts& parts, const Decoder& decoder, const Weights& table)
      : centroids_({{parts.weights["model.masked_embedding.centroids"], parts.config.size("num_centroids")}},
                   decoder.shape().width, {}),
        table_(table.load_table(decoder.shape().vocabulary, decoder.shape().width, false).matrix),
        members_(parts.upload_tokens(decoder.shape().vocabulary, false)),
        chosen_(parts.config.size_within("centroid_intermediate_top_k", 1, centroids_.outputs())) {
    if (table_->outputs() % centroids_.outputs() != 0)
      parts.config.reject("num_centroids", "must divide vocab_size");
  }

  void operator()(Step& step, const Tensor& hidden, const Tensor& logits) const {
    auto& ops = step.backend().ops<ShortlistOps>();
    const int cluster_size = table_->outputs() / centroids_.outputs();
    const int listed = chosen_ * cluster_size;
    const Tensor scores = step.arena().take(hidden.rows, centroids_.outputs(), DType::f32);
    // The arena knows only floats, which are as wide.
    auto* tokens = step.arena().take(1, hidden.rows * listed, DType::f32).row<int32_t>(0);
    centroids_(step, hidden, {scores});
    ops.list({scores, chosen_, cluster_size, members_.as<int32_t>(), tokens});
    for (int first = 0; first < hidden.rows; first += kRowsAtOnce) {
      const Arena::Scope scope(step.arena());
      const int rows = std::min(kRowsAtOnce, hidden.rows - first);
      const int32_t* own = tokens + ptrdiff_t{first} * listed;
      const Tensor vectors = step.arena().take(rows * listed, hidden.cols, DType::f32);
      step.backend().embed({.table = table_, .ids = own, .output = vectors});
      ops.score({hidden.slice_rows(first, rows), own, vectors, step.arena().take(rows, listed, DType::f32),
                 logits.slice_rows(first, rows)});
    }
  }

 private:
  static constexpr int kRowsAtOnce = 8;  // A row's vectors take megabytes.

  Linear centroids_;
  const Matrix* table_;
  Buffer members_;
  int chosen_;
};

/// Where the target's last layer of a type finds its keys and values.
const KvSlot& last_slot(const DraftParts& parts, bool sliding) {
  // The layers that make their own come first, and have a slot each.
  const std::vector<KvSlot>& slots = parts.cache.slots();
  for (int layer = static_cast<int>(slots.size()) - 1; layer >= 0; --layer) {
    if (has_layer_type(parts.target_config, layer, "sliding_attention") == sliding) return slots[layer];
  }
  throw Misfit(fmt::format("it has {} layers, but the model has none", sliding ? "sliding" : "full"));
}

/// The shape of a layer's heads, which must suit the target's keys.
AttentionShape heads_of(const DraftParts& parts, AttentionShape heads, int layer) {
  const bool sliding = has_layer_type(parts.config, layer, "sliding_attention");
  const KvShape kv = last_slot(parts, sliding).op.kv;
  const std::string_view key = sliding ? "head_dim" : "global_head_dim";
  parts.expect(key, kv.head_dim, key);
  if (heads.heads % kv.heads != 0)
    throw Misfit(
        fmt::format("its {} heads cannot share the model's {} key heads evenly", heads.heads, kv.heads));
  heads.kv = kv;
  return heads;
}

Block make_block(const DraftParts& parts, const Decoder& decoder, const Weights& layer, int index) {
  const Config& config = parts.config;
  const bool sliding = has_layer_type(config, index, "sliding_attention");
  const AttentionShape heads = heads_of(parts, decoder.heads(), index);
  const Config rope = config.child("rope_parameters").child(sliding ? "sliding_attention" : "full_attention");
  const Attention attention(
      heads, layer["self_attn"], parts.cache,
      {.norm = decoder.norm(layer["input_layernorm"]),
       .query_norm = layer["self_attn.q_norm"].rms_norm(heads.kv.head_dim, decoder.epsilon()),
       .rope = RopeTable::of(config, rope, heads.kv.head_dim).upload(layer),
       .scale = 1,
       .shared_kv = last_slot(parts, sliding)});
  const Branch mixer{attention, decoder.norm(layer["post_attention_layernorm"])};
  const Branch feed_forward{
      Mlp::gated(config, layer["mlp"], decoder.norm(layer["pre_feedforward_layernorm"])),
      decoder.norm(layer["post_feedforward_layernorm"]), layer.values("layer_scalar", 1)[0]};
  return {mixer, feed_forward};
}

class Gemma4Assistant : public DraftNetwork {
 public:
  Gemma4Assistant(const DraftParts& parts, const Decoder& decoder, const Weights& model)
      : shape_{.style = DraftShape::Style::in_place,
               .blocks = {parts.target.shape().layers - 1},
               .state_width = parts.target.shape().width,
               .vocabulary = decoder.shape().vocabulary,
               .most_drafts = kMostDraftsInTurn},
        target_(parts.target.vocabulary()),
        pair_{target_.embedding, target_.embedding_scale},
        narrow_({{model["pre_projection"], decoder.shape().width}}, 2 * shape_.state_width, {}),
        blocks_(decoder.blocks(
            [&](const Weights& layer, int index) { return make_block(parts, decoder, layer, index); })),
        norm_(decoder.norm(model["norm"])),
        widen_({{model["post_projection"], shape_.state_width}}, decoder.shape().width, {}) {
    const Weights table =
        parts.weights.has("lm_head.weight") ? parts.weights["lm_head"] : model["embed_tokens"];
    if (parts.config.flag("use_ordered_embeddings", false)) {
      centroid_head_.emplace(parts, decoder, table);
    } else {
      head_ = Linear({{table, shape_.vocabulary}}, decoder.shape().width, {});
    }
  }

  const DraftShape& shape() const override { return shape_; }
  void remember(Step& /*step*/, const Tensor& /*features*/) const override {}

  void draft(Step& step, const Pass& pass) const override {
    const Arena::Scope scope(step.arena());
    const Tensor hidden = step.arena().take(step.rows(), narrow_.outputs(), DType::f32);
    narrow_(step, pair_(step, final_state(step, target_, pass)), {hidden});
    for (const Block& block : blocks_) block(step, hidden);
    normalise(step, hidden, norm_);
    widen_(step, hidden, {pass.state});
    if (head_) (*head_)(step, hidden, {pass.logits});
    if (centroid_head_) (*centroid_head_)(step, hidden, pass.logits);
  }

 private:
  DraftShape shape_;
  Vocabulary target_;
  TokenAndState pair_;
  Linear narrow_;
  std::vector<Block> blocks_;
  Norm norm_;
  Linear widen_;
  std::optional<Linear> head_;  ///< One of these is set.
  std::optional<CentroidHead> centroid_head_;
};

std::unique_ptr<DraftNetwork> build(const DraftParts& parts) {
  if (const std::string family = family_name(parts.target_config); !family.starts_with("gemma4"))
    throw Misfit(fmt::format("it is for the gemma4 family, but the model's is {}", family));
  parts.expect(parts.config.spelling({"backbone_hidden_size", "target_hidden_size", "hidden_size"}),
               parts.target.shape().width, "width");
  const Decoder decoder(parts.config, parts.weights);
  for (int layer = 0; layer < decoder.shape().layers; ++layer) heads_of(parts, decoder.heads(), layer);
  return std::make_unique<Gemma4Assistant>(parts, decoder, parts.weights["model"]);
}

void adapt(Checkpoint& checkpoint) {
  checkpoint.set_config(kGemma4.complete(checkpoint.config())
                            .with_defaults(R"({"num_centroids": 2048, "centroid_intermediate_top_k": 32})"));
  adapt_llama_names(checkpoint);
  // The table serves only as a tied head.
  const bool untied = checkpoint.has("lm_head.weight");
  checkpoint.rename(
      [&](const std::string& name) { return untied && name.starts_with("model.embed_tokens.") ? "" : name; });
}

}  // namespace

const DrafterFamily kGemma4Assistant{"mtp", build, adapt, "masked_embedding.token_ordering"};

}  // namespace treadle
