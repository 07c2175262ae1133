#pragma once

#include <string_view>

#include "core/tensor.h"

namespace treadle {

/// Lists for each row the tokens of its `chosen` best clusters: the best first, and the lower of equals.
struct ShortlistOp {
  Tensor scores;  ///< float32, a column for each cluster. NaN ranks last.
  int chosen = 0;
  int cluster_size = 0;
  const int32_t* members = nullptr;  ///< [cluster][cluster_size]
  int32_t* tokens = nullptr;         ///< [row][chosen * cluster_size]
};

/// A listed token's logit is the product of the row and its vector. All others get the row's least, minus 1.
/// All tensors are float32.
struct ShortlistLogitsOp {
  Tensor input;
  const int32_t* tokens = nullptr;  ///< [row][products.cols], none twice in a row.
  Tensor vectors;                   ///< A row for each of those.
  Tensor products;                  ///< Receives the listed tokens' logits.
  Tensor logits;
};

/// For heads that score only some of the vocabulary.
class ShortlistOps {
 public:
  static constexpr std::string_view kName = "shortlist";

  virtual ~ShortlistOps() = default;
  virtual void list(const ShortlistOp& op) = 0;
  virtual void score(const ShortlistLogitsOp& op) = 0;
};

}  // namespace treadle
