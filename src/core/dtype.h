#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace treadle {

/// The floating-point types that weights and activations are stored in.
enum class DType : uint8_t { f32, f16, bf16 };

constexpr size_t size_of(DType type) {
  return type == DType::f32 ? 4 : 2;
}

/// The name that config.json uses: "float32", "float16" or "bfloat16".
std::string_view name_of(DType type);

inline float float_from_bits(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline uint32_t bits_of(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float bf16_to_float(uint16_t half) {
  return float_from_bits(uint32_t{half} << 16);
}

/// Rounds to nearest, ties to even.
inline uint16_t float_to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return static_cast<uint16_t>((is_nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

float f16_to_float(uint16_t half);

/// Rounds to nearest, ties to even; values beyond 65504 become infinite.
uint16_t float_to_f16(float value);

/// Neither pointer needs any alignment beyond its own type's.
void to_floats(DType type, const void* source, size_t count, float* target);
void from_floats(DType type, const float* source, size_t count, void* target);

}  // namespace treadle
