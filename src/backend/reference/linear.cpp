#include <algorithm>
#include <cmath>

#include "backend/reference/ops.h"
#include "core/arithmetic.h"

namespace treadle::reference {
namespace {

constexpr int kSliceRows = 256;
constexpr int kTaskOutputs = 32;

int count_outputs(std::span<const SharedSource> segments, Merge merge, int experts) {
  int rows = 0;
  for (const SharedSource& segment : segments) rows += segment->rows();
  return rows / experts / (merge == Merge::gated ? 2 : 1);
}

const LoraFactors* factors_of(const Lora& lora, int row, size_t segment, size_t segments) {
  const int adapter = lora ? lora.adapter_of_row[row] : -1;
  return adapter < 0 ? nullptr : &lora.factors[adapter * segments + segment];
}

/// Adds an adapter's share to one row's results for one segment.
void add_lora(const LoraFactors& factors, size_t expert, const std::vector<float>& input,
              std::span<float> results) {
  const int width = static_cast<int>(input.size());
  std::vector<float> narrow(factors.rank);
  for (int i = 0; i < factors.rank; ++i)
    narrow[i] = dot(factors.a + (expert * factors.rank + i) * width, input.data(), width);
  for (size_t out = 0; out < results.size(); ++out) {
    results[out] +=
        dot(factors.b + (expert * results.size() + out) * factors.rank, narrow.data(), factors.rank);
  }
}

float gate(Activation activation, float limit, float first, float second) {
  if (activation != Activation::clamped_swiglu) return activate(activation, first) * second;
  first = std::min(first, limit);
  return first * activate(Activation::sigmoid, 1.702F * first) * (std::clamp(second, -limit, limit) + 1);
}

}  // namespace

StoredMatrix::StoredMatrix(Backend& backend, ThreadPool& pool, std::span<const SharedSource> segments,
                           Merge merge, int experts)
    : Matrix(count_outputs(segments, merge, experts), segments[0]->cols()),
      gated_(merge == Merge::gated),
      experts_(experts) {
  size_t bytes = 0;
  int rows = 0;
  for (const SharedSource& segment : segments) {
    const size_t first_slice = slices_.size();
    const int count = divide_up(segment->rows(), kSliceRows);
    slices_.resize(first_slice + count);
    for (int slice = 0; slice < count; ++slice) first_rows_.push_back(rows + slice * kSliceRows);
    pool.run(count, [&](int slice, int) {
      const int first = slice * kSliceRows;
      segment->read(first, std::min(kSliceRows, segment->rows() - first), slices_[first_slice + slice]);
    });
    rows += segment->rows();
    bytes += segment->bytes();
    segment_rows_.push_back(segment->rows() / experts);
  }
  reservation_ = backend.allocate(bytes);
}

void StoredMatrix::decode_row(int row, float* weights) const {
  const auto slice = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
  slices_[slice].decode_row(row - first_rows_[slice], weights);
}

void Rows::add(const Tensor& input, int row, const Norm& norm) {
  normalize(norm, values.emplace_back(input.row<float>(row), input.row<float>(row) + input.cols).data(),
            input.cols);
  numbers.push_back(row);
}

Rows project(const Projection& projection, int expert, Activation activation, float limit, const Rows& inputs,
             ThreadPool& pool) {
  const auto& matrix = static_cast<const StoredMatrix&>(*projection.matrix);
  const std::vector<int>& segments = matrix.segment_rows();
  const int outputs = matrix.outputs();
  Rows results{{inputs.values.size(), std::vector<float>(matrix.gated() ? 2 * outputs : outputs)},
               inputs.numbers};
  int column = 0;
  for (size_t segment = 0; segment < segments.size(); column += segments[segment++]) {
    const int rows = segments[segment];
    const int first = column * matrix.experts() + expert * rows;
    pool.run(divide_up(rows, kTaskOutputs), [&](int task, int) {
      std::vector<float> weights(matrix.inputs());
      for (int out = task * kTaskOutputs; out < std::min((task + 1) * kTaskOutputs, rows); ++out) {
        matrix.decode_row(first + out, weights.data());
        const float bias = projection.bias == nullptr ? 0 : projection.bias[first + out];
        for (size_t row = 0; row < inputs.values.size(); ++row) {
          results.values[row][column + out] =
              dot(inputs.values[row].data(), weights.data(), matrix.inputs()) + bias;
        }
      }
    });
    for (size_t row = 0; row < inputs.values.size(); ++row) {
      if (const LoraFactors* factors =
              factors_of(projection.lora, inputs.numbers[row], segment, segments.size())) {
        add_lora(*factors, expert, inputs.values[row], std::span(results.values[row]).subspan(column, rows));
      }
    }
  }
  for (std::vector<float>& row : results.values) {
    for (int out = 0; out < outputs; ++out) {
      row[out] = matrix.gated() ? gate(activation, limit, row[out], row[outputs + out])
                                : activate(activation, row[out]);
    }
    row.resize(outputs);
  }
  return results;
}

void embed(const EmbedOp& op) {
  const size_t width = op.output.cols;
  std::vector<float> weights(width);
  for (int row = 0; row < op.output.rows; ++row) {
    const int32_t id = op.ids[row] < 0 ? op.sampled[~op.ids[row]] : op.ids[row];
    static_cast<const StoredMatrix*>(op.table)->decode_row(id, weights.data());
    const LoraFactors* factors = factors_of(op.lora, row, 0, 1);
    for (int rank = 0; factors != nullptr && rank < factors->rank; ++rank) {
      const float share = factors->b[static_cast<size_t>(id) * factors->rank + rank];
      for (size_t i = 0; i < width; ++i) weights[i] += share * factors->a[rank * width + i];
    }
    auto* output = op.output.row<float>(row);
    for (size_t i = 0; i < width; ++i) output[i] = (op.accumulate ? output[i] : 0) + weights[i] * op.scale;
  }
}

void linear(const LinearOp& op, ThreadPool& pool) {
  Rows inputs;
  for (int row = 0; row < op.output.rows; ++row)
    inputs.add(op.input, op.input_rows == nullptr ? row : op.input_rows[row], op.norm);
  const Rows results = project({op.matrix, op.bias, op.lora}, 0, op.activation, 0, inputs, pool);
  for (int row = 0; row < op.output.rows; ++row) {
    auto* output = op.output.row<float>(row);
    for (int i = 0; i < op.output.cols; ++i)
      output[i] = (op.accumulate ? output[i] : 0) + results.values[row][i];
  }
}

}  // namespace treadle::reference
