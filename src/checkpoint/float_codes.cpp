#include "checkpoint/float_codes.h"

#include <algorithm>
#include <cmath>

namespace treadle {
namespace {

constexpr float kLargestE2m1 = 6;
constexpr float kLargestE4m3 = 448;

/// The smallest power of two that is not below `value`, so that no weight is clipped.
uint8_t e8m0_at_least(float value) {
  if (value == 0) return 127;
  return static_cast<uint8_t>(std::min((bits_of(value) + 0x7FFFFFU) >> 23, 254U));
}

}  // namespace

uint8_t float_to_e2m1(float value) {
  const float size = std::abs(value);
  const int code = int{size > 0.25F} + int{size >= 0.75F} + int{size > 1.25F} + int{size >= 1.75F} +
                   int{size > 2.5F} + int{size >= 3.5F} + int{size > 5};
  return static_cast<uint8_t>(code | (bits_of(value) >> 31 << 3));
}

uint8_t float_to_e4m3(float value) {
  const float size = std::abs(value) < kLargestE4m3 ? std::abs(value) : kLargestE4m3;
  const uint32_t bits = bits_of(size);
  // Floats near 2^14 are 2^-9 apart, as subnormal codes are.
  const uint32_t subnormal = bits_of(size + 0x1p14F) - bits_of(0x1p14F);
  const uint32_t normal = ((bits + 0x7FFFFU + ((bits >> 20) & 1U)) >> 20) - (120U << 3);
  return static_cast<uint8_t>((size < 0x1p-6F ? subnormal : normal) | (bits_of(value) >> 31 << 7));
}

uint8_t encode_float_group(const WeightFormat& format, const float* weights, uint8_t* codes) {
  const int size = format.group_size;
  float largest = 0;
#pragma omp simd reduction(max : largest)
  for (int i = 0; i < size; ++i) largest = std::abs(weights[i]) > largest ? std::abs(weights[i]) : largest;
  const bool narrow = format.kind == WeightFormat::Kind::fp4;
  const float wanted = largest / (narrow ? kLargestE2m1 : kLargestE4m3);
  const bool power_of_two = format.scale == WeightFormat::Scale::e8m0;
  const uint8_t stored = power_of_two ? e8m0_at_least(wanted) : float_to_e4m3(wanted);
  const float decoded = power_of_two ? e8m0_to_float(stored) : e4m3_to_float(stored);
  const float scale = decoded == 0 ? INFINITY : decoded;
  if (narrow) {
#pragma omp simd
    for (int i = 0; i < size; ++i) codes[i] = float_to_e2m1(weights[i] / scale);
  } else {
#pragma omp simd
    for (int i = 0; i < size; ++i) codes[i] = float_to_e4m3(weights[i] / scale);
  }
  return stored;
}

}  // namespace treadle
