#pragma once

#include "layers/linear.h"

namespace treadle {

/// A feed-forward block: up to a wider stream, through an activation, and down again.
class Mlp {
 public:
  Mlp(const Linear& up, const Linear& down) : up_(up), down_(down) {}

  /// down_proj(activation(gate_proj(x)) * up_proj(x)), sized by the keys that Llama's descendants share.
  static Mlp gated(const Config& config, const Weights& weights, const Norm& norm);

  void add_to(Step& step, const Tensor& hidden) const;

 private:
  Linear up_;
  Linear down_;
};

}  // namespace treadle
