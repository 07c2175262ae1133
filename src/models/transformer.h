#pragma once

#include <vector>

#include "layers/block.h"
#include "models/network.h"

namespace treadle {

/// The two ends of a language model: tokens in and logits out.
struct Vocabulary {
  Projection embedding;
  Linear head;
  float embedding_scale = 1;
  float logit_cap = 0;  ///< If set, a logit x becomes cap * tanh(x / cap).

  /// `head_weights` are read unless the config ties them to the embedding.
  static Vocabulary load(const Config& config, int width, const Weights& embedding_weights,
                         const Weights& head_weights, const Norm& final_norm);

  void logits(Step& step, const Tensor& hidden, const int32_t* rows, const Tensor& output) const;
};

/// 0 if the config has none.
float logit_cap_of(const Config& config);

/// An embedding, a stack of blocks and a head.
class Transformer : public Network {
 public:
  Transformer(const NetworkShape& shape, const Vocabulary& vocabulary, std::vector<Block> blocks)
      : shape_(shape), vocabulary_(vocabulary), blocks_(std::move(blocks)) {}

  NetworkShape shape() const override { return shape_; }
  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void forward(Step& step, const Tensor& hidden) const override;
  void logits(Step& step, const Tensor& hidden, const int32_t* rows, const Tensor& output) const override;

 protected:
  virtual void embed(Step& step, const Tensor& hidden) const;
  const Block& block(int index) const { return blocks_[index]; }

 private:
  NetworkShape shape_;
  Vocabulary vocabulary_;
  std::vector<Block> blocks_;
};

}  // namespace treadle
