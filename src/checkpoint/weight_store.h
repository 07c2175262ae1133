#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/adapter.h"
#include "checkpoint/quantisation.h"

namespace treadle {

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
  /// Whether Hugging Face's fused experts have gate and up rows in turn, as an adapter of them then has too.
  virtual bool interleaves_experts() const { return false; }

  /// A model that is built from these weights loads their factors too; a step names them by their index.
  std::vector<Adapter>& adapters() { return adapters_; }

 private:
  std::vector<Adapter> adapters_;
};

/// Weights for benchmarks: any that are asked for, random but the same for the same name, and scaled so
/// that activations keep a realistic size.
class RandomWeights : public WeightStore {
 public:
  explicit RandomWeights(std::optional<Quantisation> quantisation, const QuantisationRules& rules = {})
      : quantisation_(quantisation), rules_{.overrule = rules.overrule} {}

  bool has(const std::string& /*tensor*/) const override { return false; }
  SharedSource matrix(const std::string& module, const MatrixShape& shape) override;
  std::vector<float> values(const std::string& tensor, const Shape& shape) override;

 private:
  std::optional<Quantisation> quantisation_;
  QuantisationRules rules_;
};

}  // namespace treadle
