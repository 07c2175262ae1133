#include "models/speech/code_tower.h"

#include "layers/mlp.h"
#include "layers/rope.h"

namespace treadle {
namespace {

constexpr int kMostSharedLayers = 64;

AttentionShape heads_of(const Config& config) {
  const AttentionShape heads{
      config.size("dim"), config.size("n_head"), {config.size("n_local_heads"), config.size("head_dim")}};
  heads.check(config, "n_head");
  return heads;
}

Rope rope_of(const Config& config, const Weights& weights, int head_dim) {
  const Config parameters = config.with("rope_theta", config.positive("rope_base"))
                                .with("partial_rotary_factor", config.positive("rotary_percent"));
  RopeTable table = RopeTable::of(parameters, head_dim);
  table.interleaved = true;
  return table.upload(weights);
}

Block load_block(const Config& config, const Weights& layer, CacheLayout& cache, const Rope& rope,
                 float epsilon) {
  const AttentionShape heads = heads_of(config);
  const Weights attention = layer["attention"];
  const Weights mlp = layer["feed_forward"];
  const int inner = config.size("intermediate_size");
  // Queries and keys are normalised even though the published config has `attention_qk_norm` false.
  return {{Attention(heads, attention, cache,
                     {.norm = layer["attention_norm"].rms_norm(heads.width, epsilon),
                      .query_norm = attention["q_norm"].rms_norm(heads.kv.head_dim, epsilon),
                      .key_norm = attention["k_norm"].rms_norm(heads.kv.head_dim, epsilon),
                      .rope = rope,
                      .gate = Attention::Gate::separate,
                      .fused_qkv = "wqkv",
                      .output = "wo"})},
          {Mlp(Linear({{mlp["w1"], inner}, {mlp["w3"], inner}}, heads.width,
                      {layer["ffn_norm"].rms_norm(heads.width, epsilon), Activation::silu, Merge::gated}),
               Linear({{mlp["w2"], heads.width}}, inner, {}))}};
}

}  // namespace

CodeTower::CodeTower(const Config& config, const Weights& weights, CacheLayout& cache,
                     const SpeechAlphabet& alphabet, const Norm& backbone_norm) {
  const int width = config.size("dim");
  const auto epsilon = static_cast<float>(config.positive("norm_eps"));
  const Rope rope = rope_of(config, weights, heads_of(config).kv.head_dim);
  Norm final_norm = backbone_norm;
  const auto add_layer = [&](const Weights& layer, std::string_view table, int code) {
    const JoinOp join{.embedding_norm = layer["enorm"].rms_norm(width, epsilon),
                      .earlier_norm = final_norm,
                      .hidden_norm = layer["hnorm"].rms_norm(width, epsilon)};
    const Linear projection({{layer["eh_proj"], width}}, 2 * width, {});
    const Block block = load_block(config, layer["transformer_layer"], cache, rope, epsilon);
    layers_.push_back(
        {code, layer[table].load_table(alphabet.code_values, width, false), join, projection, block});
    final_norm = layer["final_layernorm"].rms_norm(width, epsilon);
  };

  const int shared = config.size_within("shared_enrichment_layers", 1, kMostSharedLayers);
  for (int index = 0; index < shared; ++index)
    add_layer(weights["audio_decoder_mtp_shared.layers"][index], "semantic_embedding", 0);
  for (int code = 0; code < alphabet.codes - 1; ++code) {
    add_layer(weights["audio_decoder_mtp.layers"][code], "codebook_embedding", code);
    layers_.back().head = Linear({{weights["audio_decoder_mtp.heads"][code], alphabet.code_values}}, width,
                                 {.norm = final_norm});
  }
}

void CodeTower::operator()(Step& step, const SpeechBatch& batch, const Tensor& backbone,
                           const Tensor& own_codes) const {
  Arena& arena = step.arena();
  SpeechOps& ops = step.backend().ops<SpeechOps>();
  const Tensor hidden = arena.take(step.rows(), backbone.cols, DType::f32);
  const Tensor next_code = arena.take(step.rows(), backbone.cols, DType::f32);
  const Tensor joined = step.activations(2 * backbone.cols);
  const Tensor logits = arena.take(step.rows(), batch.alphabet.code_values, DType::f32);
  for (const Layer& layer : layers_) {
    step.backend().embed({.table = layer.table.matrix,
                          .ids = batch.ids.next_codes(layer.code),
                          .output = next_code,
                          .lora = step.adapted(layer.table.lora)});
    const bool first = &layer == &layers_.front();
    JoinOp join = layer.join;
    join.ids = batch.ids;
    join.next_code = next_code;
    join.own_codes = first ? own_codes : Tensor{};
    join.hidden = first ? backbone : hidden;
    join.output = joined;
    ops.join(join);
    layer.projection(step, joined, {hidden});
    layer.block(step, hidden);
    if (!layer.head) continue;
    (*layer.head)(step, hidden, {logits});
    ops.draw({batch, layer.code + 1, logits});
  }
}

}  // namespace treadle
