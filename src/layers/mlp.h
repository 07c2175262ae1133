#pragma once

#include <optional>

#include "layers/linear.h"

namespace treadle {

/// A feed-forward block: up to a wider stream, through an activation, and down again.
class Mlp {
 public:
  /// `xielu` is the one activation that `up` cannot apply itself.
  Mlp(const Linear& up, const Linear& down, std::optional<Xielu> xielu = {})
      : up_(up), down_(down), xielu_(xielu) {}

  /// down_proj(activation(gate_proj(x)) * up_proj(x)), sized by the keys that Llama's descendants share.
  static Mlp gated(const Config& config, const Weights& weights, const Norm& norm,
                   std::optional<int> inner_width = {});

  const Linear& up() const { return up_; }
  const Linear& down() const { return down_; }

  void operator()(Step& step, const Tensor& input, const Destination& result) const;

 private:
  Linear up_;
  Linear down_;
  std::optional<Xielu> xielu_;
};

/// The activation of a gated MLP, from the keys that Llama's descendants share.
Activation gate_activation(const Config& config);

}  // namespace treadle
