#include "checkpoint/weight_store.h"

#include <cmath>

#include "core/philox.h"

namespace treadle {

SharedSource RandomWeights::matrix(const std::string& module, int rows, int cols) {
  const float deviation = 1 / std::sqrt(static_cast<float>(cols));
  const uint64_t seed = std::hash<std::string>{}(module);
  SharedSource dense = random_matrix(rows, cols, WeightFormat::dense(DType::bf16), deviation, seed);
  // Random codes are much quicker to make than random floats are to quantise.
  return quantisation_ ? random_matrix(rows, cols, quantisation_->apply(dense)->format(), deviation, seed)
                       : dense;
}

std::vector<float> RandomWeights::values(const std::string& tensor, int count) {
  const double centre = tensor.ends_with(".weight") ? 1 : 0;
  const uint64_t seed = std::hash<std::string>{}(tensor);
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = static_cast<float>(centre + (philox_uniform(seed, i, 0) - 0.5) / 4);
  return values;
}

}  // namespace treadle
