#include "layers/computed_matrix.h"

#include <cstring>

namespace treadle {
namespace {

class MemorySource : public MatrixSource {
 public:
  MemorySource(int rows, std::vector<float> values)
      : MatrixSource(rows, static_cast<int>(values.size() / rows), WeightFormat::dense(DType::f32)),
        values_(std::move(values)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    std::memcpy(block.values.data(), &values_[static_cast<size_t>(first_row) * cols()], block.values.size());
  }

  std::vector<float> values_;
};

std::vector<float> reordered(const std::vector<float>& rows, const std::vector<int>& order) {
  std::vector<float> result;
  result.reserve(rows.size());
  for (size_t start = 0; start < rows.size(); start += order.size()) {
    for (const int column : order) result.push_back(rows[start + column]);
  }
  return result;
}

}  // namespace

const Matrix* load_computed(const Weights& weights, int rows, std::vector<float> values) {
  return weights.load({std::make_shared<MemorySource>(rows, std::move(values))}, Merge::concatenate);
}

Projection load_reordered(const Weights& weights, int rows, const std::vector<int>& order) {
  const int cols = static_cast<int>(order.size());
  RowBlock block;
  weights.source(rows, cols)->read(0, rows, block);
  std::vector<float> stored(rows * order.size());
  for (int row = 0; row < rows; ++row) block.decode_row(row, &stored[row * order.size()]);
  std::vector<LowRank> changes = weights.changes({rows, cols});
  for (LowRank& change : changes) change.a = reordered(change.a, order);
  return {load_computed(weights, rows, reordered(stored, order)), nullptr, weights.upload_changes({changes})};
}

}  // namespace treadle
