#pragma once

#include <functional>

#include "layers/linear.h"

namespace treadle {

/// What a block adds to the residual stream: attention, a recurrent mixer, an MLP or experts.
struct Branch {
  std::function<void(Step& step, const Tensor& input, const Destination& result)> layer;
  Norm after = {};      ///< Some families normalise the layer's result as well as its input.
  float sum_scale = 1;  ///< Multiplies the stream once a result that is normalised so has joined it.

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
