#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/quantisation.h"
#include "checkpoint/safetensors.h"

namespace treadle {

struct MatrixShape {
  int rows = 0;
  int cols = 0;
  int experts = 0;  ///< If set, a stack of so many matrices, whose rows come one matrix after another.

  int all_rows() const { return experts > 0 ? experts * rows : rows; }
  /// The shape of a tensor that has `width` elements for each row.
  Shape with_width(int64_t width) const {
    return experts > 0 ? Shape{experts, rows, width} : Shape{rows, width};
  }
};

/// Where a model's weights come from, under MLX's names. The model says what shape it expects, and anything
/// else is an error that names the file and the tensor.
class WeightStore {
 public:
  WeightStore() = default;
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;
  virtual ~WeightStore() = default;

  virtual bool has(const std::string& tensor) const = 0;
  /// `module` is a tensor's name without ".weight".
  virtual SharedSource matrix(const std::string& module, const MatrixShape& shape) = 0;
  virtual std::vector<float> values(const std::string& tensor, const Shape& shape) = 0;
};

/// Weights for benchmarks: any that are asked for, random but the same for the same name, and scaled so
/// that activations keep a realistic size.
class RandomWeights : public WeightStore {
 public:
  explicit RandomWeights(std::optional<Quantisation> quantisation) : quantisation_(quantisation) {}

  bool has(const std::string& /*tensor*/) const override { return false; }
  SharedSource matrix(const std::string& module, const MatrixShape& shape) override;
  std::vector<float> values(const std::string& tensor, const Shape& shape) override;

 private:
  std::optional<Quantisation> quantisation_;
};

}  // namespace treadle
