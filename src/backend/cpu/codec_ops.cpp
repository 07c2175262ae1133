#include "backend/cpu/codec_ops.h"

#include "backend/filter_layout.h"

namespace treadle::cpu {
namespace {

Tensor take_rows(Scratch& scratch, int rows, int channels) {
  const int stride = Filter::tap_columns(channels);
  return {scratch(sizeof(float) * rows * stride), DType::f32, rows, channels, stride};
}

}  // namespace

void Codec::activate(const Filter& filter, const float* input, int channels, float* output) const {
  if (filter.alpha != nullptr) {
    context_.kernels.snake(filter.alpha, input, channels, output);
  } else {
    std::copy_n(input, channels, output);
  }
  std::fill(output + channels, output + Filter::tap_columns(channels), 0.0F);
}

Tensor Codec::lay_out(const FilterOp& op) {
  const Filter& filter = op.filter;
  const Tensor phases = take_rows(phases_, FilterLayout::all_rows(filter, op.batch), op.input.cols);
  const ptrdiff_t width = phases.stride;
  const int history = filter.history();
  first_taps_.resize(op.output.rows);
  for (int index = 0; index < op.batch.span_count; ++index) {
    const Span& span = op.batch.spans[index];
    const FilterLayout layout(filter, span, index);
    const auto place_of = [&](int moment) { return phases.row<float>(layout.row_of(moment)); };
    float* state = state_of(span, filter.state_offset);
    if (span.past == 0) std::fill_n(state, history * width, 0.0F);
    for (int moment = 0; moment < history; ++moment)
      std::copy_n(state + moment * width, width, place_of(moment));
    context_.share(span.rows, phases.stride, [&](int row) {
      activate(filter, op.input.row<float>(span.first_row + row), op.input.cols, place_of(history + row));
      if (row % filter.stride == 0) first_taps_[(span.first_row + row) / filter.stride] = layout.row_of(row);
    });
    for (int moment = 0; moment < history; ++moment)
      std::copy_n(place_of(span.rows + moment), width, state + moment * width);
  }
  return phases;
}

void Codec::multiply(const Filter& filter, LinearOp op) {
  op.input.cols = filter.matrix->inputs();
  op.matrix = filter.matrix;
  op.bias = filter.bias;
  multiplier_.add({op});
  multiplier_.run();
}

void Codec::filter(const FilterOp& op) {
  const Tensor phases = lay_out(op);
  const bool mixes = op.mix.matrix != nullptr;
  const Tensor filtered =
      mixes ? take_rows(filtered_, op.output.rows, op.filter.matrix->outputs()) : op.output;
  multiply(op.filter, {.input = phases, .input_rows = first_taps_.data(), .output = filtered});
  if (!mixes) return;
  context_.share(filtered.rows, filtered.stride, [&](int row) {
    activate(op.mix, filtered.row<float>(row), filtered.cols, filtered.row<float>(row));
  });
  multiply(op.mix, {.input = filtered, .output = op.output, .accumulate = true});
}

}  // namespace treadle::cpu
