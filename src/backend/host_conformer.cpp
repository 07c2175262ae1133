#include "backend/host_conformer.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace treadle {
namespace {

void attend_in_head(const RelativeAttentionOp& op, int row, int first_column) {
  const auto head = [&](const Tensor& tensor, int index) { return tensor.row<float>(index) + first_column; };
  const int own = op.keys.rows - op.queries.rows + row;
  const int seen = std::min(op.distance_keys.rows, own + 1);
  const float* query = head(op.queries, row);
  std::array<float, RelativeAttentionOp::kMaxWindow> scores{};
  for (int distance = 0; distance < seen; ++distance) {
    const float* key = head(op.keys, own - distance);
    const float* distance_key = head(op.distance_keys, distance);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < op.head_dim; ++i)
      sum += query[i] * op.query_scales[i] * (key[i] * op.key_scale + distance_key[i]);
    scores[distance] = op.cap * std::tanh(sum / op.cap);
  }

  const float largest = *std::max_element(scores.begin(), scores.begin() + seen);
  float total = 0;
  for (int distance = 0; distance < seen; ++distance) {
    scores[distance] = std::exp(scores[distance] - largest);
    total += scores[distance];
  }
  float* output = head(op.output, row);
  std::fill_n(output, op.head_dim, 0.0F);
  for (int distance = 0; distance < seen; ++distance) {
    const float* value = head(op.values, own - distance);
    const float share = scores[distance] / total;
#pragma omp simd
    for (int i = 0; i < op.head_dim; ++i) output[i] += share * value[i];
  }
}

}  // namespace

void HostConformer::attend(const RelativeAttentionOp& op) {
  pool_.run(op.queries.rows, [&](int row, int /*thread*/) {
    for (int column = 0; column < op.queries.cols; column += op.head_dim) attend_in_head(op, row, column);
  });
}

}  // namespace treadle
