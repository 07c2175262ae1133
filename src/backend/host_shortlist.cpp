#include "backend/host_shortlist.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace treadle {

void HostShortlist::list(const ShortlistOp& op) {
  std::vector<std::pair<float, int>> ranked(op.scores.cols);
  int32_t* tokens = op.tokens;
  for (int row = 0; row < op.scores.rows; ++row) {
    for (int cluster = 0; cluster < op.scores.cols; ++cluster)
      ranked[cluster] = {-std::fmax(op.scores.row<float>(row)[cluster], -INFINITY), cluster};
    std::partial_sort(ranked.begin(), ranked.begin() + op.chosen, ranked.end());
    for (int rank = 0; rank < op.chosen; ++rank)
      tokens =
          std::copy_n(op.members + ptrdiff_t{ranked[rank].second} * op.cluster_size, op.cluster_size, tokens);
  }
}

void HostShortlist::score(const ShortlistLogitsOp& op) {
  const int listed = op.products.cols;
  for (int row = 0; row < op.input.rows; ++row) {
    const float* input = op.input.row<float>(row);
    auto* products = op.products.row<float>(row);
    for (int i = 0; i < listed; ++i)
      products[i] =
          std::transform_reduce(input, input + op.input.cols, op.vectors.row<float>(row * listed + i), 0.0F);
    auto* logits = op.logits.row<float>(row);
    std::fill_n(logits, op.logits.cols, *std::min_element(products, products + listed) - 1);
    for (int i = 0; i < listed; ++i) logits[op.tokens[row * listed + i]] = products[i];
  }
}

}  // namespace treadle
