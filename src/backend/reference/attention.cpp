#include <algorithm>
#include <cmath>

#include "backend/reference/ops.h"

namespace treadle::reference {
namespace {

bool is_plain(const AttentionOp& op, int token) {
  return token / kPageTokens < op.plain_pages;
}

/// A layer's part of a page is [token][head][key, value][head_dim] in float32, whatever the format.
float* cached_key(const AttentionOp& op, const Span& span, int token, int head) {
  const size_t offset = is_plain(op, token) ? op.plain_page_offset : op.page_offset;
  auto* layer = reinterpret_cast<float*>(static_cast<char*>(span.pages[token / kPageTokens]) + offset);
  return layer + static_cast<ptrdiff_t>(token % kPageTokens * op.kv.heads + head) * 2 * op.kv.head_dim;
}

float* cached_value(const AttentionOp& op, const Span& span, int token, int head) {
  return cached_key(op, span, token, head) + op.kv.head_dim;
}

void write_row(const AttentionOp& op, int row) {
  const Span& span = op.batch.spans[op.batch.span_of_row[row]];
  const int token = span.past + row - span.first_row;
  const int dim = op.kv.head_dim;
  for (int head = 0; head < op.kv.heads; ++head) {
    float* key = cached_key(op, span, token, head);
    std::copy_n(head_of(op.keys, row, head, dim), dim, key);
    normalize(op.key_norm, key, dim);
    rotate(op.rope, op.batch, row, key);
    float* value = cached_value(op, span, token, head);
    std::copy_n(head_of(op.values, row, head, dim), dim, value);
    normalize(op.value_norm, value, dim);
    if (is_plain(op, token)) continue;
    round_trip(op.kv, op.turbo, false, key);
    round_trip(op.kv, op.turbo, true, value);
  }
}

std::vector<int> visible_tokens(const AttentionOp& op, const Span& span, int row) {
  const int token = span.past + row - span.first_row;
  const Sight sight = op.batch.sights != nullptr ? op.batch.sights[row] : Sight{token, token};
  std::vector<int> tokens;
  for (int other = 0; other <= sight.last; ++other) {
    if (op.window == 0 || other > sight.anchor - op.window || other < op.pinned) tokens.push_back(other);
  }
  return tokens;
}

void attend(const AttentionOp& op, int row, int head) {
  const Span& span = op.batch.spans[op.batch.span_of_row[row]];
  const std::vector<int> tokens = visible_tokens(op, span, row);
  const int dim = op.kv.head_dim;
  const int kv_head = head / (op.heads / op.kv.heads);

  const int position = op.batch.positions[row];
  const int periods = position / op.growth_period;
  const float scale = op.scale * (1 + op.query_growth * std::log1p(static_cast<float>(periods)));
  float* query = head_of(op.queries, row, head, dim);
  normalize(op.query_norm, query, dim);
  rotate(op.rope, op.batch, row, query);

  std::vector<float> weights;
  weights.reserve(tokens.size() + 1);
  for (const int token : tokens)
    weights.push_back(dot(query, cached_key(op, span, token, kv_head), dim) * scale);
  if (op.sinks != nullptr) weights.push_back(op.sinks[head]);
  const float largest = *std::ranges::max_element(weights);
  double total = 0;
  for (float& weight : weights) {
    weight = std::exp(weight - largest);
    total += weight;
  }

  float* output = head_of(op.output, row, head, dim);
  std::fill_n(output, dim, 0.0F);
  for (size_t index = 0; index < tokens.size(); ++index) {
    const float* value = cached_value(op, span, tokens[index], kv_head);
    const auto share = static_cast<float>(weights[index] / total);
#pragma omp simd
    for (int i = 0; i < dim; ++i) output[i] += share * value[i];
  }
}

}  // namespace

size_t page_bytes(const KvShape& shape) {
  return sizeof(float) * 2 * kPageTokens * shape.heads * shape.head_dim;
}

void attention(const AttentionOp& op, ThreadPool& pool) {
  if (op.keys) pool.run(op.batch.rows, [&](int row, int) { write_row(op, row); });
  if (!op.queries) return;
  pool.run(op.batch.rows * op.heads, [&](int task, int) { attend(op, task / op.heads, task % op.heads); });
}

}  // namespace treadle::reference
