#pragma once

#include <utility>

#include "checkpoint/config.h"
#include "layers/weights.h"
#include "step/step.h"

namespace treadle {

/// Where a layer leaves its result.
struct Destination {
  Tensor tensor;
  bool accumulate = false;

  static Destination add_to(const Tensor& sum) { return {sum, true}; }
};

/// Hands out a tensor's columns from left to right.
class Columns {
 public:
  explicit Columns(const Tensor& tensor) : tensor_(tensor) {}

  Tensor next(int count) { return tensor_.slice_cols(std::exchange(used_, used_ + count), count); }

 private:
  Tensor tensor_;
  int used_ = 0;
};

/// One or more projections of the same input, with what comes before and after fused in.
class Linear {
 public:
  struct Part {
    Weights weights;
    int outputs;                    ///< As stored.
    std::vector<RowRun> rows = {};  ///< If set, only these are used, in this order.
  };
  struct Options {
    Norm norm;
    Activation activation = Activation::none;
    Merge merge = Merge::concatenate;
    bool needs_bias = false;  ///< A bias is used wherever there is one; this makes its absence an error.
    Stack stack;              ///< Set if each part is a stack of experts, which only a MoeOp can multiply by.
  };

  Linear(const std::vector<Part>& parts, int inputs, const Options& options);
  /// Over a matrix that is loaded already, as a tied head is.
  Linear(const Projection& loaded, const Norm& norm, Precision precision = Precision::usual)
      : op_{.norm = norm,
            .matrix = loaded.matrix,
            .bias = loaded.bias,
            .lora = loaded.lora,
            .precision = precision} {}

  int outputs() const { return op_.matrix->outputs(); }
  const Norm& norm() const { return op_.norm; }
  Linear with_norm(const Norm& other) const {
    Linear result = *this;
    result.op_.norm = other;
    return result;
  }
  Projection projection() const { return {op_.matrix, op_.bias, op_.lora}; }

  /// The result lives in the step's arena. It is of the activation type, or float32 from
  /// `Precision::beyond_bf16` on.
  Tensor operator()(Step& step, const Tensor& input) const;
  void operator()(Step& step, const Tensor& input, const Destination& result) const;
  /// Projects the given rows of the input, or all of them if `rows` is null.
  void write(Step& step, const Tensor& input, const int32_t* rows, const Tensor& output) const;

 private:
  LinearOp op_;
};

/// For rows that are stored as `records` records of the same fields: the order that puts each field's
/// rows together.
std::vector<RowRun> sorted_by_field(int records, std::initializer_list<int> field_widths);

/// The activation that a config names under `key`.
Activation activation_of(const Config& config, std::string_view key, std::string_view fallback);

}  // namespace treadle
