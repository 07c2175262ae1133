#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/weight_store.h"

namespace treadle {

/// Owns what a model has loaded, so that layers can be plain values that point into it.
struct Parameters {
  std::vector<std::unique_ptr<Matrix>> matrices;
  std::vector<Buffer> vectors;
  size_t count = 0;         ///< Weights in all.
  size_t stored_bytes = 0;  ///< Their size before the back end repacked them.
  size_t step_bytes = 0;    ///< The part of that which a step of one row reads.
  bool has_experts = false;
  size_t expert_bytes = 0;  ///< Of all routed experts,
  double expert_share = 0;  ///< and the share of them that a row uses.
  size_t axis_bytes = 0;    ///< Of the vectors that give RoPE's pairs their axes, which text does without.
};

/// Experts whose matrices lie one after another, of which a row uses a few.
struct Stack {
  int experts = 0;  ///< 0 for a plain matrix.
  int chosen = 0;
};

/// A place in a checkpoint's tree of names, from which a layer loads its weights onto a back end.
class Weights {
 public:
  Weights(WeightStore& store, Backend& backend, Parameters& owner)
      : store_(&store), backend_(&backend), owner_(&owner) {}

  Weights operator[](std::string_view child) const;
  Weights operator[](int index) const { return (*this)[std::to_string(index)]; }
  bool has(std::string_view tensor) const { return store_->has(name_of(tensor)); }

  /// The same place, for a family that magnifies rounding. Products with the modules whose paths contain one
  /// of `parts` get this precision, or all of them if there are no parts. Routed experts keep the usual one.
  /// The parts must outlive the loading.
  Weights with(Precision precision, std::span<const std::string_view> parts = {}) const;
  Precision precision() const;
  DType activation_type() const { return backend_->activation_type(); }

  SharedSource source(int rows, int cols, int experts = 0) const {
    return store_->matrix(path_, {rows, cols, experts});
  }
  std::vector<float> array(std::string_view tensor, const Shape& shape) const;
  std::vector<float> values(std::string_view tensor, int count) const { return array(tensor, {count}); }

  /// A matrix that every step multiplies by.
  const Matrix* load(const std::vector<SharedSource>& segments, Merge merge, Stack stack = {}) const;
  /// A matrix of which a step reads single rows, unless it is `also_multiplied`.
  Projection load_table(int rows, int cols, bool also_multiplied) const;
  /// A second copy of a matrix, in floats, with rows and columns swapped.
  const Matrix* load_transposed(const SharedSource& original) const;
  /// For a head that is tied to `table`, which lies under `embedding`.
  Projection tie(const Weights& embedding, const Matrix* table) const;

  /// What each adapter changes in this module.
  std::vector<LowRank> changes(const MatrixShape& shape) const;
  /// From those of each segment of a matrix. Off if nothing changes.
  Lora upload_changes(const std::vector<std::vector<LowRank>>& segments) const;
  const float* upload(const std::vector<float>& values) const;
  const uint8_t* upload_axes(const std::vector<uint8_t>& axes) const;
  const void* upload_bytes(const void* data, size_t bytes) const;

  Norm rms_norm(int width, float epsilon) const;
  Norm rms_norm(const std::vector<float>& weight, float epsilon) const;
  Norm layer_norm(int width, float epsilon) const;

 private:
  std::string name_of(std::string_view child) const;
  std::vector<LowRank> changes_for(const Adapter::Use& use) const;

  WeightStore* store_;
  Backend* backend_;
  Parameters* owner_;
  std::string path_;
  Precision precision_ = Precision::usual;
  std::span<const std::string_view> precise_parts_;
};

}  // namespace treadle
