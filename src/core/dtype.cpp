#include "core/dtype.h"

namespace treadle {
namespace {

template <typename Convert>
void widen(const void* source, size_t count, float* target, Convert convert) {
  const auto* bytes = static_cast<const std::byte*>(source);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    uint16_t half = 0;
    std::memcpy(&half, bytes + 2 * i, 2);
    target[i] = convert(half);
  }
}

template <typename Convert>
void narrow(const float* source, size_t count, void* target, Convert convert) {
  auto* bytes = static_cast<std::byte*>(target);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    const uint16_t half = convert(source[i]);
    std::memcpy(bytes + 2 * i, &half, 2);
  }
}

}  // namespace

std::string_view name_of(DType type) {
  if (type == DType::f32) return "float32";
  return type == DType::f16 ? "float16" : "bfloat16";
}

float f16_to_float(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t shifted = (half & 0x7fffU) << 13;
  // The product re-biases the exponent and normalises subnormals in one go.
  const uint32_t finite = bits_of(float_from_bits(shifted) * 0x1p112F);
  return float_from_bits(sign | (shifted >= 0x0f800000U ? shifted | 0x7f800000U : finite));
}

uint16_t float_to_f16(float value) {
  const uint32_t sign = (bits_of(value) >> 16) & 0x8000U;
  const uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  uint32_t half = 0;
  if (magnitude > 0x7f800000U) {
    half = 0x7e00U;
  } else if (magnitude >= bits_of(65520.0F)) {
    half = 0x7c00U;
  } else if (magnitude < bits_of(0x1p-14F)) {
    // Floats just above 0.5 are spaced like float16's subnormals, so the addition does the rounding.
    half = bits_of(float_from_bits(magnitude) + 0.5F) - bits_of(0.5F);
  } else {
    half = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<uint16_t>(sign | half);
}

void to_floats(DType type, const void* source, size_t count, float* target) {
  if (type == DType::bf16) {
    widen(source, count, target, [](uint16_t half) { return bf16_to_float(half); });
  } else if (type == DType::f16) {
    widen(source, count, target, [](uint16_t half) { return f16_to_float(half); });
  } else if (count > 0) {
    std::memcpy(target, source, count * sizeof(float));
  }
}

void from_floats(DType type, const float* source, size_t count, void* target) {
  if (type == DType::bf16) {
    narrow(source, count, target, [](float value) { return float_to_bf16(value); });
  } else if (type == DType::f16) {
    narrow(source, count, target, [](float value) { return float_to_f16(value); });
  } else if (count > 0) {
    std::memcpy(target, source, count * sizeof(float));
  }
}

}  // namespace treadle
