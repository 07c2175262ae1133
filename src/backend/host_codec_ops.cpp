#include "backend/host_codec_ops.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace treadle {
namespace {

float dot(const float* left, const float* right, int count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

void add_scaled(float* sums, const float* values, float scale, int count) {
#pragma omp simd
  for (int i = 0; i < count; ++i) sums[i] += scale * values[i];
}

/// What a row's stream remembers, as [head][slot][key, value][head_dim].
struct Ring {
  const RingAttentionOp& op;
  float* memory;
  int position;  ///< The row's own.

  float* key(int head, int at) const {
    return memory + (static_cast<ptrdiff_t>(head) * op.slots + at % op.slots) * 2 * op.head_dim;
  }
  float* value(int head, int at) const { return key(head, at) + op.head_dim; }
};

void turn_and_store(const RingAttentionOp& op, int row, const Ring& ring) {
  const int width = op.output.cols;
  auto* queries = op.projected.row<float>(row);
  for (int first = 0; first < op.head_dim; first += 2) {
    const float angle = static_cast<float>(ring.position) * op.frequencies[first / 2];
    const float cosine = bf16_to_float(float_to_bf16(std::cos(angle)));
    const float sine = bf16_to_float(float_to_bf16(std::sin(angle)));
    for (int i = first; i < 2 * width; i += op.head_dim) {
      const float x = queries[i];
      queries[i] = x * cosine - queries[i + 1] * sine;
      queries[i + 1] = x * sine + queries[i + 1] * cosine;
    }
  }
  const float* keys = queries + width;
  for (int head = 0; head < width / op.head_dim; ++head, keys += op.head_dim) {
    std::copy_n(keys, op.head_dim, ring.key(head, ring.position));
    std::copy_n(keys + width, op.head_dim, ring.value(head, ring.position));
  }
}

void attend(const RingAttentionOp& op, int row, int head, const Ring& ring) {
  const int dim = op.head_dim;
  const int first = std::max(0, ring.position + 1 - op.window);
  const int seen = ring.position + 1 - first;
  const float* query = op.projected.slice_cols(head * dim, dim).row<float>(row);
  const float scale = 1 / std::sqrt(static_cast<float>(dim));
  std::array<float, RingAttentionOp::kMaxWindow> scores;
  for (int i = 0; i < seen; ++i) scores[i] = dot(query, ring.key(head, first + i), dim) * scale;
  const float largest = *std::max_element(scores.begin(), scores.begin() + seen);

  auto* output = op.output.slice_cols(head * dim, dim).row<float>(row);
  std::fill_n(output, dim, 0.0F);
  float total = 0;
  for (int i = 0; i < seen; ++i) {
    const float weight = std::exp(scores[i] - largest);
    total += weight;
    add_scaled(output, ring.value(head, first + i), weight, dim);
  }
  for (int i = 0; i < dim; ++i) output[i] /= total;
}

ptrdiff_t best_entry(const Codebooks& codebooks, int book, const float* row, int width) {
  const ptrdiff_t dim = codebooks.key_dim;
  std::array<float, Codebooks::kMaxKeyDim> wanted;
  for (ptrdiff_t i = 0; i < dim; ++i)
    wanted[i] =
        dot(codebooks.projections + (book * dim + i) * width, row, width) + codebooks.biases[book * dim + i];
  ptrdiff_t best = codebooks.starts[book];
  float best_fit = -INFINITY;
  for (ptrdiff_t entry = best; entry < codebooks.starts[book + 1]; ++entry) {
    if (const float fit = dot(wanted.data(), codebooks.keys + entry * dim, codebooks.key_dim);
        fit > best_fit) {
      best = entry;
      best_fit = fit;
    }
  }
  return best;
}

}  // namespace

void HostCodecOps::ring_attention(const RingAttentionOp& op) {
  const auto ring_of = [&](int row) {
    const Span& span = op.batch.spans[op.batch.span_of_row[row]];
    return Ring{op, state_of(span, op.state_offset), span.past + row - span.first_row};
  };
  const int rows = op.batch.rows;
  pool_.run(rows, [&](int row, int) { turn_and_store(op, row, ring_of(row)); });
  // Rows vary fastest, so that a head's keys and values stay in the cache.
  pool_.run(rows * (op.output.cols / op.head_dim),
            [&](int task, int) { attend(op, task % rows, task / rows, ring_of(task % rows)); });
}

void HostCodecOps::dequantise(const Codebooks& codebooks, const int32_t* const* codes, const Tensor& signal) {
  for (int row = 0; row < signal.rows; ++row) {
    std::fill_n(signal.row<float>(row), signal.cols, 0.0F);
    for (int book = 0; book < codebooks.count; ++book) {
      const ptrdiff_t first = codebooks.starts[book];
      const ptrdiff_t entry =
          std::clamp<ptrdiff_t>(first + codes[row][book], first, codebooks.starts[book + 1] - 1);
      add_scaled(signal.row<float>(row), codebooks.entries + entry * signal.cols, 1, signal.cols);
    }
  }
}

void HostCodecOps::quantise(const Codebooks& codebooks, const Tensor& signal, int32_t* codes) {
  pool_.run(signal.rows, [&](int row, int) {
    for (int book = 0; book < codebooks.count; ++book) {
      const ptrdiff_t entry = best_entry(codebooks, book, signal.row<float>(row), signal.cols);
      codes[row * codebooks.count + book] = static_cast<int32_t>(entry) - codebooks.starts[book];
      add_scaled(signal.row<float>(row), codebooks.entries + entry * signal.cols, -1, signal.cols);
    }
  });
}

}  // namespace treadle
