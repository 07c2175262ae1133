#include "checkpoint/strided_tensor.h"

#include <mutex>

#include "core/error.h"

namespace treadle {
namespace {

class StridedSource : public MatrixSource {
 public:
  StridedSource(StridedTensor tensor, int rows, int cols, DType dtype)
      : MatrixSource(rows, cols, WeightFormat::dense(dtype)), tensor_(std::move(tensor)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    const StoredTensor& stored = tensor_.stored;
    const size_t size = size_of(format().dtype);
    const int64_t first = int64_t{first_row} * cols();
    if (tensor_.strides.empty()) return stored.read(first * size, block.values.data(), block.values.size());

    std::call_once(loaded_, [&] {
      reach_.resize(stored.bytes);
      stored.read(0, reach_.data(), reach_.size());
    });
    for (int index = 0; index < block.rows * cols(); ++index)
      std::memcpy(&block.values[index * size], &reach_[place_of(first + index) * size], size);
  }

  int64_t place_of(int64_t index) const {
    const Shape& shape = tensor_.stored.shape;
    int64_t place = 0;
    for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
      place += index % shape[axis] * tensor_.strides[axis];
    return place;
  }

  StridedTensor tensor_;
  mutable std::once_flag loaded_;
  mutable std::vector<uint8_t> reach_;
};

}  // namespace

SharedSource as_matrix(const StridedTensor& tensor) {
  const StoredTensor& stored = tensor.stored;
  const std::optional<DType> dtype = stored.float_type();
  if (!dtype) stored.reject(fmt::format("has the type {}; it must be F32, F16 or BF16", stored.type));
  int count = 1;
  for (const int64_t extent : stored.shape) {
    if (extent < 1 || __builtin_mul_overflow(count, extent, &count))
      stored.reject(fmt::format("has the shape {}, which is empty or too large", to_string(stored.shape)));
  }
  const int rows = stored.shape.empty() ? 1 : static_cast<int>(stored.shape[0]);
  return std::make_shared<StridedSource>(tensor, rows, count / rows, *dtype);
}

}  // namespace treadle
