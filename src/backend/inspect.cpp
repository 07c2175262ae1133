#include "backend/inspect.h"

#include <cmath>

namespace treadle {

std::vector<float> download_floats(Backend& backend, const Tensor& tensor) {
  if (tensor.rows == 0) return {};
  const size_t row_bytes = size_of(tensor.dtype) * tensor.stride;
  std::vector<uint8_t> bytes(row_bytes * (tensor.rows - 1) + size_of(tensor.dtype) * tensor.cols);
  backend.download(bytes.data(), tensor.data, bytes.size());
  std::vector<float> values(static_cast<size_t>(tensor.rows) * tensor.cols);
  for (size_t row = 0; row < static_cast<size_t>(tensor.rows); ++row) {
    to_floats(tensor.dtype, &bytes[row * row_bytes], tensor.cols, &values[row * tensor.cols]);
  }
  return values;
}

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double gap = static_cast<double>(actual[i]) - expected[i];
    difference += gap * gap;
    size += static_cast<double>(expected[i]) * expected[i];
  }
  const double error = difference == 0 ? 0 : std::sqrt(difference / size);
  return std::isnan(error) ? INFINITY : error;
}

}  // namespace treadle
