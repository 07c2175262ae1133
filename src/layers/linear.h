#pragma once

#include "checkpoint/config.h"
#include "layers/weights.h"
#include "step/step.h"

namespace treadle {

/// One or more projections of the same input, with what comes before and after fused in.
class Linear {
 public:
  struct Part {
    Weights weights;
    int outputs;
  };
  struct Options {
    Norm norm;
    Activation activation = Activation::none;
    Merge merge = Merge::concatenate;
    bool needs_bias = false;  ///< A bias is used wherever there is one; this makes its absence an error.
  };

  Linear(const std::vector<Part>& parts, int inputs, const Options& options);
  /// Over a matrix that is loaded already, as a tied head is.
  Linear(const Matrix* matrix, const Norm& norm) : op_{.norm = norm, .matrix = matrix} {}

  int outputs() const { return op_.matrix->outputs(); }

  /// The result lives in the step's arena.
  Tensor operator()(Step& step, const Tensor& input) const;
  void add_to(Step& step, const Tensor& input, const Tensor& sum) const;
  /// Projects the given rows of the input, or all of them if `rows` is null.
  void write(Step& step, const Tensor& input, const int32_t* rows, const Tensor& output) const;

 private:
  LinearOp op_;
};

/// The activation that a config names under `key`.
Activation activation_of(const Config& config, std::string_view key, std::string_view fallback);

}  // namespace treadle
