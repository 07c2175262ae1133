#pragma once

#include <functional>

#include "layers/linear.h"

namespace treadle {

/// What a block adds to the residual stream: attention, a recurrent mixer, an MLP or experts.
struct Branch {
  using Layer = std::function<void(Step& step, const Tensor& input, const Destination& result)>;

  // Not an aggregate: g++ 12 destroys the members of nested aggregates twice when an initialiser throws.
  Branch(Layer inner, const Norm& result_norm = {}, float scale = 1)  // NOLINT(google-explicit-constructor)
      : layer(std::move(inner)), after(result_norm), sum_scale(scale) {}

  Layer layer;
  Norm after;       ///< Some families normalise the layer's result as well as its input.
  float sum_scale;  ///< Multiplies the stream once a result that is normalised so has joined it.

  void operator()(Step& step, const Tensor& input, const Destination& result) const;
};

/// One branch mixes the tokens, and the other works on each alone.
struct Block {
  Branch mixer;
  Branch feed_forward;

  void operator()(Step& step, const Tensor& hidden) const {
    mixer(step, hidden, Destination::add_to(hidden));
    feed_forward(step, hidden, Destination::add_to(hidden));
  }
};

}  // namespace treadle
