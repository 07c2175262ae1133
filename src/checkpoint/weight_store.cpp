#include "checkpoint/weight_store.h"

#include <cmath>

#include "core/philox.h"

namespace treadle {

SharedSource RandomWeights::matrix(const std::string& module, const MatrixShape& shape) {
  const int rows = shape.all_rows();
  const int cols = shape.cols;
  // At full strength, attention averages all tokens into one, and they would all choose the same experts.
  const float gain = module.ends_with(".o_proj") || module.ends_with(".attention.dense") ? 0.125F : 1;
  const float deviation = gain / std::sqrt(static_cast<float>(cols));
  const uint64_t seed = std::hash<std::string>{}(module);
  SharedSource dense = random_matrix(rows, cols, WeightFormat::dense(DType::bf16), deviation, seed);
  const auto own =
      quantisation_ ? quantisation_->for_matrix({module, shape.experts > 0}, rules_) : std::nullopt;
  // Random codes are much quicker to make than random floats are to quantise.
  return own ? random_matrix(rows, cols, own->apply(dense)->format(), deviation, seed) : dense;
}

std::vector<float> RandomWeights::values(const std::string& tensor, const Shape& shape) {
  int count = 1;
  for (const int64_t size : shape) count *= static_cast<int>(size);
  // A trained one evens out the experts' load, where a random one would send all rows to a few.
  if (tensor.ends_with(".expert_bias")) return std::vector<float>(count);
  const bool multiplies =
      tensor.ends_with(".weight") || tensor.ends_with("scale") || tensor.ends_with("scalar");
  const double centre = multiplies ? 1 : 0;
  // Gemma 4 leaves it to the key norm of its wide heads to scale the attention scores down.
  const double gain = tensor.ends_with(".k_norm.weight") && count >= 256 ? 0.125 : 1;
  const uint64_t seed = std::hash<std::string>{}(tensor);
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = static_cast<float>(gain * (centre + (philox_uniform(seed, i, 0) - 0.5) / 4));
  return values;
}

}  // namespace treadle
