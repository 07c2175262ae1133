#include "checkpoint/low_rank.h"

namespace treadle {
namespace {

class ChangedSource : public MatrixSource {
 public:
  ChangedSource(SharedSource source, LowRank change)
      : MatrixSource(source->rows(), source->cols(), WeightFormat::dense(DType::f32)),
        source_(std::move(source)),
        change_(std::move(change)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    RowBlock stored;
    source_->read(first_row, block.rows, stored);
    const size_t width = cols();
    const size_t rank = change_.rank;
    const size_t expert_rows = rows() / (change_.a.size() / (rank * width));
    std::vector<float> weights(width);
    for (int index = 0; index < block.rows; ++index) {
      const size_t row = first_row + index;
      stored.decode_row(index, weights.data());
      for (size_t i = 0; i < rank; ++i) {
        const float* a = &change_.a[(row / expert_rows * rank + i) * width];
        const float b = change_.b[row * rank + i];
#pragma omp simd
        for (size_t col = 0; col < width; ++col) weights[col] += b * a[col];
      }
      block.encode_row(index, weights.data());
    }
  }

  SharedSource source_;
  LowRank change_;
};

}  // namespace

void LowRank::select_rows(const std::vector<RowRun>& runs) {
  std::vector<float> selected;
  for (const auto [first, count] : runs) {
    const auto start = b.begin() + ptrdiff_t{first} * rank;
    selected.insert(selected.end(), start, start + ptrdiff_t{count} * rank);
  }
  b = std::move(selected);
}

SharedSource with_change(SharedSource source, LowRank change) {
  return std::make_shared<ChangedSource>(std::move(source), std::move(change));
}

}  // namespace treadle
