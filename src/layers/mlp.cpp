#include "layers/mlp.h"

namespace treadle {

Mlp Mlp::gated(const Config& config, const Weights& weights, const Norm& norm) {
  const int width = config.size("hidden_size");
  const int inner = config.size("intermediate_size");
  const Activation activation =
      activation_of(config, config.spelling({"hidden_activation", "hidden_act"}), "silu");
  const bool bias = config.flag("mlp_bias", false);
  return {Linear({{weights["gate_proj"], inner}, {weights["up_proj"], inner}}, width,
                 {norm, activation, Merge::gated, bias}),
          Linear({{weights["down_proj"], width}}, inner, {.needs_bias = bias})};
}

void Mlp::add_to(Step& step, const Tensor& hidden) const {
  const Arena::Scope scope(step.arena());
  down_.add_to(step, up_(step, hidden), hidden);
}

}  // namespace treadle
