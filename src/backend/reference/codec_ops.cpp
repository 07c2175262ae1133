#include "backend/reference/codec_ops.h"

#include <algorithm>
#include <cmath>

#include "backend/reference/ops.h"

namespace treadle::reference {
namespace {

void append_row(const Filter& filter, const Tensor& input, int row, std::vector<float>& rows) {
  for (int channel = 0; channel < input.cols; ++channel) {
    float x = input.row<float>(row)[channel];
    if (filter.alpha != nullptr) {
      const float sine = std::sin(filter.alpha[channel] * x);
      x += sine * sine / (filter.alpha[channel] + 1e-9F);
    }
    rows.push_back(x);
  }
  rows.resize(rows.size() + Filter::tap_columns(input.cols) - input.cols);
}

void multiply(const Filter& filter, std::vector<float> taps, const Tensor& output, bool accumulate,
              ThreadPool& pool) {
  const int inputs = filter.matrix->inputs();
  linear({.input = {taps.data(), DType::f32, output.rows, inputs, inputs},
          .matrix = filter.matrix,
          .bias = filter.bias,
          .output = output,
          .accumulate = accumulate},
         pool);
}

}  // namespace

std::vector<float> Codec::gather_taps(const Filter& filter, const Batch& batch, const Tensor& input) {
  const ptrdiff_t width = Filter::tap_columns(input.cols);
  const ptrdiff_t remembered = filter.history() * width;
  std::vector<float> taps;
  for (const Span& span : std::span(batch.spans, batch.span_count)) {
    float* state = state_of(span, filter.state_offset);
    std::vector<float> rows(remembered);
    if (span.past > 0) std::copy_n(state, remembered, rows.begin());
    for (int row = 0; row < span.rows; ++row) append_row(filter, input, span.first_row + row, rows);
    std::copy(rows.end() - remembered, rows.end(), state);
    for (int first = 0; first < span.rows; first += filter.stride) {
      for (int tap = 0; tap < filter.taps; ++tap)
        std::copy_n(&rows[(first + tap * filter.dilation) * width], width, std::back_inserter(taps));
    }
  }
  return taps;
}

void Codec::filter(const FilterOp& op) {
  std::vector<float> taps = gather_taps(op.filter, op.batch, op.input);
  if (op.mix.matrix == nullptr) return multiply(op.filter, std::move(taps), op.output, false, pool_);

  const int width = op.filter.matrix->outputs();
  std::vector<float> values(static_cast<size_t>(op.output.rows) * width);
  const Tensor filtered{values.data(), DType::f32, op.output.rows, width, width};
  multiply(op.filter, std::move(taps), filtered, false, pool_);
  std::vector<float> rows;
  for (int row = 0; row < filtered.rows; ++row) append_row(op.mix, filtered, row, rows);
  multiply(op.mix, std::move(rows), op.output, true, pool_);
}

}  // namespace treadle::reference
