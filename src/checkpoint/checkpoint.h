#pragma once

#include <functional>
#include <map>
#include <set>

#include "checkpoint/config.h"
#include "checkpoint/foreign_scheme.h"
#include "checkpoint/shards.h"
#include "checkpoint/weight_store.h"
#include "core/function_ref.h"

namespace treadle {

/// A model folder, in Hugging Face or MLX layout. Opening it reads only the config and the headers.
class Checkpoint : public WeightStore {
 public:
  struct UsedMatrix : MatrixShape {
    WeightFormat format;  ///< As it is stored.
  };
  using Edit = std::function<void(std::vector<float>& values)>;

  explicit Checkpoint(const std::string& folder);

  const std::string& folder() const { return folder_; }
  const Config& config() const { return config_; }
  const std::optional<ForeignScheme>& foreign_scheme() const { return foreign_scheme_; }
  const TensorMap& tensors() const { return shards_.tensors; }
  /// Throws if the tensor is absent, or has another shape.
  const StoredTensor& find(const std::string& tensor) const;
  const StoredTensor& find(const std::string& tensor, const Shape& shape) const;

  /// Gives each tensor the name that `new_name` returns, and drops it if that is empty.
  void rename(FunctionRef<std::string(const std::string&)> new_name);
  /// Declares that a float matrix is stored as [inputs, outputs].
  void mark_transposed(const std::string& module) { transposed_.insert(module); }
  /// Declares that the gate and up rows of fused experts alternate, instead of forming two halves.
  void mark_interleaved(const std::string& module) { interleaved_.insert(module); }
  /// Adds or replaces a tensor. If there is an `edit`, the stored numbers go through it to give this shape.
  void define(const std::string& name, StoredTensor tensor, Edit edit = {});
  void set_config(Config config) { config_ = std::move(config); }

  /// What an MLX folder calls a tensor or a module.
  std::string mlx_name(const std::string& name) const;
  /// It puts "language_model." before the names of a language model that can have towers beside it, and for
  /// some families leaves out what they start with here.
  void set_mlx_prefix(std::string prefix, std::string left_out = "") {
    mlx_prefix_ = std::move(prefix);
    mlx_left_out_ = std::move(left_out);
  }

  /// Makes `matrix` quantise from now on.
  void quantise(const Quantisation& quantisation) { quantisation_ = quantisation; }
  const QuantisationRules& quantisation_rules() const { return rules_; }
  void set_quantisation_rules(const QuantisationRules& rules) { rules_ = rules; }
  /// `source`, which stands for `module`, as the quantisation's recipe and the family's rules have it.
  SharedSource quantised(const std::string& module, SharedSource source,
                         const Quantisation& quantisation) const;

  bool has(const std::string& tensor) const override { return shards_.tensors.contains(tensor); }
  /// A stack may be stored as MLX does, or under "experts", one by one or with gate and up fused.
  SharedSource matrix(const std::string& module, const MatrixShape& shape) override;
  std::vector<float> values(const std::string& tensor, const Shape& shape) override;
  bool interleaves_experts() const override { return !interleaved_.empty(); }

  /// What a model has asked for so far.
  const std::map<std::string, UsedMatrix>& used_matrices() const { return used_matrices_; }
  const std::set<std::string>& used_values() const { return used_values_; }
  /// Warns of tensors that it has not asked for, which suggest a wrong config.
  void report_unused() const;
  /// Warns of its matrices that cannot be quantised so, and throws if that is all of them.
  void report_unquantised(const Quantisation& quantisation) const;

 private:
  bool has_module(const std::string& module) const;
  SharedSource read_module(const std::string& module, const MatrixShape& shape);
  SharedSource read_stack(const std::string& module, const MatrixShape& shape);

  std::string folder_;
  Config config_;
  std::optional<ForeignScheme> foreign_scheme_;
  Shards shards_;
  std::set<std::string> transposed_;
  std::set<std::string> interleaved_;
  std::map<std::string, Edit> edits_;
  std::string mlx_prefix_;
  std::string mlx_left_out_;
  std::set<std::string> read_modules_;  ///< By their stored names.
  std::optional<Quantisation> quantisation_;
  QuantisationRules rules_;
  std::map<std::string, UsedMatrix> used_matrices_;
  std::set<std::string> used_values_;
};

}  // namespace treadle
