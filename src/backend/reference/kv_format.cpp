#include <algorithm>
#include <cmath>

#include "backend/reference/ops.h"

namespace treadle::reference {
namespace {

float to_half_precision(float value) {
  constexpr float kLargest = 65504;
  return f16_to_float(float_to_f16(std::clamp(value, -kLargest, kLargest)));
}

void round_uniformly(std::span<float> group, int bits) {
  const auto top_code = static_cast<float>((1 << bits) - 1);
  const auto [low, high] = std::ranges::minmax(group);
  const float bias = to_half_precision(low);
  const float scale = to_half_precision((high - low) / top_code);
  for (float& value : group) {
    const float code = scale > 0 ? std::clamp(std::nearbyint((value - bias) / scale), 0.0F, top_code) : 0;
    value = code * scale + bias;
  }
}

/// Its own inverse.
void hadamard(float* values, int count) {
  const int block = count & -count;
  for (int stride = 1; stride < block; stride *= 2) {
    for (int i = 0; i < count; ++i) {
      if ((i & stride) != 0) continue;
      const float sum = values[i] + values[i + stride];
      values[i + stride] = values[i] - values[i + stride];
      values[i] = sum;
    }
  }
  for (int i = 0; i < count; ++i) values[i] /= std::sqrt(static_cast<float>(block));
}

void round_to_centroids(float* values, int count, const float* signs, std::span<const float> centroids) {
  const float norm = std::sqrt(dot(values, values, count));
  if (norm == 0) return;
  for (int i = 0; i < count; ++i) values[i] *= signs[i] / norm;
  hadamard(values, count);
  for (int i = 0; i < count; ++i) {
    values[i] = *std::ranges::min_element(centroids, {},
                                          [&](float centroid) { return std::abs(centroid - values[i]); });
  }
  const float factor = norm / std::sqrt(dot(values, values, count));
  hadamard(values, count);
  for (int i = 0; i < count; ++i) values[i] *= signs[i] * factor;
}

}  // namespace

void round_trip(const KvShape& shape, const TurboTables& turbo, bool is_value, float* head) {
  const KvFormat& format = shape.format;
  const int bits = is_value ? format.value_bits : format.key_bits;
  if (format.scheme == KvFormat::Scheme::turboquant) {
    round_to_centroids(head, shape.head_dim, turbo.signs,
                       {is_value ? turbo.value_centroids : turbo.key_centroids, size_t{1} << bits});
  } else if (format.scheme == KvFormat::Scheme::uniform) {
    for (int first = 0; first < shape.head_dim; first += format.group_size)
      round_uniformly({head + first, static_cast<size_t>(format.group_size)}, bits);
  }
}

}  // namespace treadle::reference
