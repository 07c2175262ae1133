#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/reference/ops.h"
#include "core/arithmetic.h"

namespace treadle::reference {
namespace {

constexpr int kSliceRows = 256;
constexpr int kTaskOutputs = 32;

int count_outputs(std::span<const SharedSource> segments, Merge merge) {
  int rows = 0;
  for (const SharedSource& segment : segments) rows += segment->rows();
  return merge == Merge::gated ? rows / 2 : rows;
}

}  // namespace

StoredMatrix::StoredMatrix(Backend& backend, ThreadPool& pool, std::span<const SharedSource> segments,
                           Merge merge)
    : Matrix(count_outputs(segments, merge), segments[0]->cols()), gated_(merge == Merge::gated) {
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
  }
  reservation_ = backend.allocate(bytes);
}

void StoredMatrix::decode_row(int row, float* weights) const {
  const auto slice = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
  slices_[slice].decode_row(row - first_rows_[slice], weights);
}

float dot(const float* left, const float* right, int count) {
  // Sixteen running sums lose less precision than one, and let the compiler use vectors.
  constexpr int kLanes = 16;
  float sums[kLanes] = {};
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += left[i + lane] * right[i + lane];
  }
  float total = 0;
  for (; i < count; ++i) total += left[i] * right[i];
  for (const float sum : sums) total += sum;
  return total;
}

void normalize(const Norm& norm, float* values, int count) {
  if (norm.kind == Norm::Kind::none) return;
  if (norm.kind == Norm::Kind::layer) {
    double sum = 0;
    for (int i = 0; i < count; ++i) sum += values[i];
    for (int i = 0; i < count; ++i) values[i] -= static_cast<float>(sum / count);
  }
  const float factor = 1 / std::sqrt(dot(values, values, count) / static_cast<float>(count) + norm.epsilon);
  for (int i = 0; i < count; ++i) {
    values[i] = values[i] * factor * norm.weight[i] + (norm.bias == nullptr ? 0 : norm.bias[i]);
  }
}

float activate(Activation activation, float value) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::silu:
      return value / (1 + std::exp(-value));
    case Activation::gelu:
      return value / 2 * (1 + std::erf(value / std::numbers::sqrt2_v<float>));
    case Activation::gelu_tanh:
      return value / 2 * (1 + std::tanh(0.7978845608F * (value + 0.044715F * value * value * value)));
  }
  return value;
}

void embed(const EmbedOp& op) {
  std::vector<float> weights(op.output.cols);
  for (int row = 0; row < op.output.rows; ++row) {
    const int32_t id = op.ids[row] < 0 ? op.sampled[~op.ids[row]] : op.ids[row];
    static_cast<const StoredMatrix*>(op.table)->decode_row(id, weights.data());
    auto* output = op.output.row<float>(row);
    for (int i = 0; i < op.output.cols; ++i)
      output[i] = (op.accumulate ? output[i] : 0) + weights[i] * op.scale;
  }
}

void linear(const LinearOp& op, ThreadPool& pool) {
  const auto& matrix = static_cast<const StoredMatrix&>(*op.matrix);
  const int width = matrix.inputs();
  std::vector<std::vector<float>> inputs(op.output.rows);
  for (int row = 0; row < op.output.rows; ++row) {
    const float* input = op.input.row<float>(op.input_rows == nullptr ? row : op.input_rows[row]);
    inputs[row].assign(input, input + width);
    normalize(op.norm, inputs[row].data(), width);
  }

  pool.run(divide_up(matrix.outputs(), kTaskOutputs), [&](int task, int) {
    std::vector<float> weights(width);
    std::vector<float> gated_weights(width);
    const auto bias = [&](int index) { return op.bias == nullptr ? 0 : op.bias[index]; };
    for (int out = task * kTaskOutputs; out < std::min((task + 1) * kTaskOutputs, matrix.outputs()); ++out) {
      const int partner = matrix.outputs() + out;
      matrix.decode_row(out, weights.data());
      if (matrix.gated()) matrix.decode_row(partner, gated_weights.data());
      for (int row = 0; row < op.output.rows; ++row) {
        float value = activate(op.activation, dot(inputs[row].data(), weights.data(), width) + bias(out));
        if (matrix.gated()) value *= dot(inputs[row].data(), gated_weights.data(), width) + bias(partner);
        float& result = op.output.row<float>(row)[out];
        result = op.accumulate ? result + value : value;
      }
    }
  });
}

}  // namespace treadle::reference
