#include "layers/mlp.h"

namespace treadle {

Mlp Mlp::gated(const Config& config, const Weights& weights, const Norm& norm,
               std::optional<int> inner_width) {
  const int width = config.size("hidden_size");
  const int inner = inner_width ? *inner_width : config.size("intermediate_size");
  const bool bias = config.flag("mlp_bias", false);
  return {Linear({{weights["gate_proj"], inner}, {weights["up_proj"], inner}}, width,
                 {norm, gate_activation(config), Merge::gated, bias}),
          Linear({{weights["down_proj"], width}}, inner, {.needs_bias = bias})};
}

void Mlp::operator()(Step& step, const Tensor& input, const Destination& result) const {
  const Tensor inner = up_(step, input);
  if (xielu_) {
    step.backend().elementwise(
        {.input = inner, .activation = Activation::xielu, .xielu = *xielu_, .output = inner});
  }
  down_(step, inner, result);
}

Activation gate_activation(const Config& config) {
  return activation_of(config, config.spelling({"hidden_activation", "hidden_act"}), "silu");
}

}  // namespace treadle
