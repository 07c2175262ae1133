#include <algorithm>
#include <cmath>

#include "backend/reference/ops.h"

namespace treadle::reference {
namespace {

/// A layer's part of a page is [token][head][key, value][head_dim] in float32.
float* cached_key(const AttentionOp& op, const Span& span, int token, int head) {
  auto* layer =
      reinterpret_cast<float*>(static_cast<char*>(span.pages[token / kPageTokens]) + op.page_offset);
  return layer + static_cast<ptrdiff_t>(token % kPageTokens * op.kv.heads + head) * 2 * op.kv.head_dim;
}

float* cached_value(const AttentionOp& op, const Span& span, int token, int head) {
  return cached_key(op, span, token, head) + op.kv.head_dim;
}

float* head_of(const Tensor& tensor, int row, int head, int head_dim) {
  return tensor.slice_cols(head * head_dim, head_dim).row<float>(row);
}

void rotate(const Rope& rope, int position, float* head) {
  const int pairs = rope.dims / 2;
  for (int pair = 0; pair < pairs; ++pair) {
    const float angle = static_cast<float>(position) * rope.frequencies[pair];
    const float cosine = std::cos(angle) * rope.scale;
    const float sine = std::sin(angle) * rope.scale;
    const int first = rope.interleaved ? 2 * pair : pair;
    const int second = rope.interleaved ? first + 1 : first + pairs;
    const float turned = head[first] * cosine - head[second] * sine;
    head[second] = head[second] * cosine + head[first] * sine;
    head[first] = turned;
  }
}

void write_row(const AttentionOp& op, int row) {
  const Span& span = op.batch.spans[op.batch.span_of_row[row]];
  const int token = span.past + row - span.first_row;
  const int dim = op.kv.head_dim;
  for (int head = 0; head < op.kv.heads; ++head) {
    float* key = cached_key(op, span, token, head);
    std::copy_n(head_of(op.keys, row, head, dim), dim, key);
    normalize(op.key_norm, key, dim);
    rotate(op.rope, op.batch.positions[row], key);
    std::copy_n(head_of(op.values, row, head, dim), dim, cached_value(op, span, token, head));
  }
}

void attend(const AttentionOp& op, int row, int head) {
  const Span& span = op.batch.spans[op.batch.span_of_row[row]];
  const int end = span.past + row - span.first_row + 1;
  const int begin = op.window > 0 ? std::max(0, end - op.window) : 0;
  const int dim = op.kv.head_dim;
  const int kv_head = head / (op.heads / op.kv.heads);

  float* query = head_of(op.queries, row, head, dim);
  normalize(op.query_norm, query, dim);
  rotate(op.rope, op.batch.positions[row], query);

  std::vector<float> weights(end - begin);
  for (int token = begin; token < end; ++token) {
    weights[token - begin] = dot(query, cached_key(op, span, token, kv_head), dim) * op.scale;
  }
  const float largest = *std::ranges::max_element(weights);
  double total = 0;
  for (float& weight : weights) {
    weight = std::exp(weight - largest);
    total += weight;
  }

  float* output = head_of(op.output, row, head, dim);
  std::fill_n(output, dim, 0.0F);
  for (int token = begin; token < end; ++token) {
    const float* value = cached_value(op, span, token, kv_head);
    const auto share = static_cast<float>(weights[token - begin] / total);
#pragma omp simd
    for (int i = 0; i < dim; ++i) output[i] += share * value[i];
  }
}

}  // namespace

size_t page_bytes(const KvShape& shape) {
  return sizeof(float) * 2 * kPageTokens * shape.heads * shape.head_dim;
}

void attention(const AttentionOp& op, ThreadPool& pool) {
  pool.run(op.batch.rows, [&](int row, int) { write_row(op, row); });
  pool.run(op.batch.rows * op.heads, [&](int task, int) { attend(op, task / op.heads, task % op.heads); });
}

}  // namespace treadle::reference
