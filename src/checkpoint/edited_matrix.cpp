#include "checkpoint/edited_matrix.h"

#include <algorithm>

namespace treadle {
namespace {

class EditedSource : public MatrixSource {
 public:
  EditedSource(SharedSource source, int rows, int cols, RowEdit edit)
      : MatrixSource(rows, cols, WeightFormat::dense(DType::f32)),
        source_(std::move(source)),
        edit_(std::move(edit)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    const int group = source_->rows() / rows();
    const size_t width = source_->cols();
    RowBlock stored;
    source_->read(first_row * group, block.rows * group, stored);
    std::vector<float> values(group * width);
    std::vector<float> result(cols());
    for (int row = 0; row < block.rows; ++row) {
      for (int member = 0; member < group; ++member)
        stored.decode_row(row * group + member, &values[member * width]);
      std::ranges::fill(result, 0.0F);
      edit_(first_row + row, values, result);
      block.encode_row(row, result.data());
    }
  }

  SharedSource source_;
  RowEdit edit_;
};

}  // namespace

SharedSource edited(SharedSource source, int rows, int cols, RowEdit edit) {
  return std::make_shared<EditedSource>(std::move(source), rows, cols, std::move(edit));
}

std::vector<float> read_values(const MatrixSource& source) {
  constexpr int kSliceValues = 1 << 16;
  const size_t width = source.cols();
  const int slice_rows = std::max(1, kSliceValues / source.cols());
  std::vector<float> values(source.rows() * width);
  RowBlock block;
  for (int first = 0; first < source.rows(); first += block.rows) {
    source.read(first, std::min(slice_rows, source.rows() - first), block);
    for (int row = 0; row < block.rows; ++row) block.decode_row(row, &values[(first + row) * width]);
  }
  return values;
}

}  // namespace treadle
