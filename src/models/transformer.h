#pragma once

#include <memory>
#include <vector>

#include "layers/linear.h"
#include "models/network.h"

namespace treadle {

/// The two ends of a language model: tokens in and logits out.
struct Vocabulary {
  const Matrix* embedding;
  Linear head;

  /// `head_weights` are read unless the config ties them to the embedding.
  static Vocabulary load(const Config& config, int width, const Weights& embedding_weights,
                         const Weights& head_weights, const Norm& final_norm);
};

/// An embedding, a stack of blocks and a head. A block is called as `block(step, hidden)`.
template <typename Block>
class Transformer : public Network {
 public:
  Transformer(const NetworkShape& shape, const Vocabulary& vocabulary, std::vector<Block> blocks)
      : shape_(shape), vocabulary_(vocabulary), blocks_(std::move(blocks)) {}

  NetworkShape shape() const override { return shape_; }

  void forward(Step& step, const Tensor& hidden) const override {
    embed(step, hidden);
    for (int index = 0; index < shape_.layers; ++index) {
      blocks_[index](step, hidden);
      step.tap(index, hidden);
    }
  }

  void logits(Step& step, const Tensor& hidden, const int32_t* rows, const Tensor& output) const override {
    vocabulary_.head.write(step, hidden, rows, output);
  }

 protected:
  virtual void embed(Step& step, const Tensor& hidden) const {
    step.embed({vocabulary_.embedding}, 1, hidden);
  }

 private:
  NetworkShape shape_;
  Vocabulary vocabulary_;
  std::vector<Block> blocks_;
};

}  // namespace treadle
