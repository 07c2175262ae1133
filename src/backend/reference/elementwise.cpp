#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/reference/ops.h"

namespace treadle::reference {
namespace {

float xielu(const Xielu& shape, float value) {
  if (value > 0) return shape.positive * value * value + shape.beta * value;
  return (std::expm1(std::min(value, shape.epsilon)) - value) * shape.negative + shape.beta * value;
}

}  // namespace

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
    case Activation::xielu:  // These two have parameters, so their ops apply them.
    case Activation::clamped_swiglu:
      break;
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-value));
    case Activation::tanh:
      return std::tanh(value);
    case Activation::silu:
      return value / (1 + std::exp(-value));
    case Activation::gelu:
      return value / 2 * (1 + std::erf(value / std::numbers::sqrt2_v<float>));
    case Activation::gelu_tanh:
      return value / 2 * (1 + std::tanh(0.7978845608F * (value + 0.044715F * value * value * value)));
  }
  return value;
}

float* head_of(const Tensor& tensor, int row, int head, int head_dim) {
  return tensor.slice_cols(head * head_dim, head_dim).row<float>(row);
}

void rotate(const Rope& rope, const Batch& batch, int row, float* head) {
  const int pairs = rope.dims / 2;
  for (int pair = 0; pair < pairs; ++pair) {
    const int axis = rope.axes != nullptr && batch.position_axes > 1 ? rope.axes[pair] : 0;
    const float angle = static_cast<float>(batch.positions[axis * batch.rows + row]) * rope.frequencies[pair];
    const float cosine = std::cos(angle) * rope.scale;
    const float sine = std::sin(angle) * rope.scale;
    const int first = rope.interleaved ? 2 * pair : pair;
    const int second = rope.interleaved ? first + 1 : first + pairs;
    const float turned = head[first] * cosine - head[second] * sine;
    head[second] = head[second] * cosine + head[first] * sine;
    head[first] = turned;
  }
}

void elementwise(const ElementwiseOp& op) {
  const int width = op.input.cols;
  const int run = op.norm_width > 0 ? op.norm_width : width;
  for (int row = 0; row < op.input.rows; ++row) {
    std::vector<float> values(op.input.row<float>(row), op.input.row<float>(row) + width);
    for (int first = 0; op.norm.kind != Norm::Kind::none && first < width; first += run) {
      const float* bias = op.norm.bias == nullptr ? nullptr : op.norm.bias + first;
      normalize({op.norm.kind, op.norm.weight + first, bias, op.norm.epsilon}, &values[first], run);
    }
    const float scale = op.row_scales == nullptr ? op.scale : op.scale * op.row_scales[row];
    auto* output = op.output.row<float>(row);
    for (int i = 0; i < width; ++i) {
      float value = values[i] * op.input_scale;
      value = op.activation == Activation::xielu ? xielu(op.xielu, value) : activate(op.activation, value);
      if (op.gate) value *= activate(op.gate_activation, op.gate.row<float>(row)[i]);
      value = std::clamp(value * scale, op.lowest, op.highest);
      output[i] = op.accumulate ? (output[i] + value) * op.sum_scale : value;
    }
  }
}

}  // namespace treadle::reference
