#include "layers/clipped_linear.h"

#include <fmt/core.h>

namespace treadle {
namespace {

constexpr std::string_view kKey = "use_clipped_linears";

ElementwiseOp clamp_of(const Config& config, const Weights& weights, const std::string& side,
                       const Norm& norm = {}) {
  const float lowest = weights.array(side + "_min", {})[0];
  const float highest = weights.array(side + "_max", {})[0];
  if (lowest <= highest) return {.norm = norm, .lowest = lowest, .highest = highest};
  config.reject(kKey, fmt::format("is set, but the weights have an {0}_min of {1} with an {0}_max of {2}",
                                  side, lowest, highest));
}

}  // namespace

ClippedLinear::ClippedLinear(const Config& config, const Linear::Part& part, int inputs, const Norm& norm)
    : linear_({{part.weights["linear"], part.outputs, part.rows}}, inputs, {norm}) {
  if (!config.flag(kKey, false)) return;
  clamps_ = {clamp_of(config, part.weights, "input", norm), clamp_of(config, part.weights, "output")};
  linear_ = linear_.with_norm({});
}

Tensor ClippedLinear::operator()(Step& step, const Tensor& input) const {
  const Tensor output = step.arena().take(input.rows, outputs(), step.backend().activation_type());
  (*this)(step, input, {output});
  return output;
}

Tensor ClippedLinear::in_float32(Step& step, const Tensor& input) const {
  const Tensor output = step.arena().take(input.rows, outputs(), DType::f32);
  (*this)(step, input, {output});
  return output;
}

void ClippedLinear::operator()(Step& step, const Tensor& input, const Destination& result) const {
  if (!clamps_) return linear_(step, input, result);
  const Arena::Scope scope(step.arena());
  auto [before, after] = *clamps_;
  before.input = input;
  before.output = step.arena().take(input.rows, input.cols, DType::f32);
  after.input = result.accumulate ? step.arena().take(input.rows, outputs(), DType::f32) : result.tensor;
  after.output = result.tensor;
  after.accumulate = result.accumulate;
  step.backend().elementwise(before);
  linear_(step, before.output, {after.input});
  step.backend().elementwise(after);
}

}  // namespace treadle
