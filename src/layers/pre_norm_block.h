#pragma once

#include "layers/attention.h"
#include "layers/mlp.h"

namespace treadle {

/// The commonest block: each half normalises its input and adds its result to the residual stream.
struct PreNormBlock {
  Attention attention;
  Mlp mlp;

  void operator()(Step& step, const Tensor& hidden) const {
    attention.add_to(step, hidden);
    mlp.add_to(step, hidden);
  }
};

}  // namespace treadle
