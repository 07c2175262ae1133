#include "models/transformer.h"

namespace treadle {

Vocabulary Vocabulary::load(const Config& config, int width, const Weights& embedding_weights,
                            const Weights& head_weights, const Norm& final_norm) {
  const int size = config.size("vocab_size");
  const bool tied = config.flag("tie_word_embeddings", !head_weights.has("weight"));
  const Projection embedding = embedding_weights.load_table(size, width, tied);
  return {embedding, tied ? Linear(head_weights.tie(embedding_weights, embedding.matrix), final_norm,
                                   head_weights.precision())
                          : Linear({{head_weights, size}}, width, {.norm = final_norm})};
}

void Vocabulary::logits(Step& step, const Tensor& hidden, const int32_t* rows, const Tensor& output) const {
  head.write(step, hidden, rows, output);
  if (logit_cap == 0) return;
  step.backend().elementwise({.input = output,
                              .input_scale = 1 / logit_cap,
                              .activation = Activation::tanh,
                              .scale = logit_cap,
                              .output = output});
}

float logit_cap_of(const Config& config) {
  constexpr std::string_view kKey = "final_logit_softcapping";
  return config.has(kKey) ? static_cast<float>(config.positive(kKey)) : 0;
}

void Transformer::embed(Step& step, const Tensor& hidden) const {
  step.embed(vocabulary_.embedding, vocabulary_.embedding_scale, hidden);
}

void Transformer::forward(Step& step, const Tensor& hidden) const {
  embed(step, hidden);
  step.keep_features(-1, hidden);
  for (int index = 0; index < shape_.layers; ++index) {
    blocks_[index](step, hidden);
    step.tap(index, hidden);
  }
}

void Transformer::logits(Step& step, const Tensor& hidden, const int32_t* rows, const Tensor& output) const {
  vocabulary_.logits(step, hidden, rows, output);
}

}  // namespace treadle
