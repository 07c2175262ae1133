#include "layers/block.h"

namespace treadle {

void Branch::operator()(Step& step, const Tensor& input, const Destination& result) const {
  const Arena::Scope scope(step.arena());
  if (after.kind == Norm::Kind::none) return layer(step, input, result);
  // In float32, because what is about to be normalised may be of any size.
  const Tensor raw = step.arena().take(input.rows, result.tensor.cols, DType::f32);
  layer(step, input, {raw});
  step.backend().elementwise({.input = raw,
                              .norm = after,
                              .output = result.tensor,
                              .accumulate = result.accumulate,
                              .sum_scale = sum_scale});
}

}  // namespace treadle
