#include "models/transformer.h"

namespace treadle {

Vocabulary Vocabulary::load(const Config& config, int width, const Weights& embedding_weights,
                            const Weights& head_weights, const Norm& final_norm) {
  const int size = config.size("vocab_size");
  const bool tied = config.flag("tie_word_embeddings", !head_weights.has("weight"));
  const Matrix* embedding = embedding_weights.load_table(size, width, tied);
  return {embedding,
          tied ? Linear(embedding, final_norm) : Linear({{head_weights, size}}, width, {.norm = final_norm})};
}

}  // namespace treadle
