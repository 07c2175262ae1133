#pragma once

#include <optional>

#include "layers/linear.h"

namespace treadle {

/// A projection in Gemma 4's towers. With `use_clipped_linears` in their config, it clamps its input and its
/// output to stored bounds.
class ClippedLinear {
 public:
  /// The norm comes before the clamp.
  ClippedLinear(const Config& config, const Linear::Part& part, int inputs, const Norm& norm = {});

  int outputs() const { return linear_.outputs(); }

  /// The results of these two live in the step's arena.
  Tensor operator()(Step& step, const Tensor& input) const;
  Tensor in_float32(Step& step, const Tensor& input) const;
  void operator()(Step& step, const Tensor& input, const Destination& result) const;

 private:
  struct Clamps {
    ElementwiseOp input;
    ElementwiseOp output;
  };

  Linear linear_;
  std::optional<Clamps> clamps_;
};

}  // namespace treadle
