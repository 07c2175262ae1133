#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"

namespace treadle {

/// What a `quantization_config` says of weights that a tool other than MLX has quantised.
struct ForeignScheme {
  enum class Method : uint8_t { fp8, compressed_tensors, awq, gptq };

  /// The weights that share a scale. 0 stands for all rows or all columns.
  struct Block {
    int rows;
    int cols;
  };

  /// Empty for float and MLX checkpoints. Throws for whatever cannot be read.
  static std::optional<ForeignScheme> of(const Config& model);

  /// Gives the parts of a matrix the same endings whoever wrote them: weight, scales, zeros, global_scale and
  /// g_idx. Empty for what serves only quantised activations.
  static std::string unified_name(const std::string& tensor);

  Method method = Method::fp8;
  std::vector<Block> blocks;     ///< Those that some matrix may have.
  int bits = 0;                  ///< Of AWQ and GPTQ.
  bool zeros_less_one = false;   ///< GPTQ's first format stores zero points so.
  bool some_symmetric = false;   ///< Of compressed-tensors: whether zero points may be absent,
  bool some_asymmetric = false;  ///< and whether those that are there count.
};

}  // namespace treadle
