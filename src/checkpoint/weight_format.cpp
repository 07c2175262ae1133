#include "checkpoint/weight_format.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/float_codes.h"
#include "core/error.h"

namespace treadle {
namespace {

constexpr int kLargestGroup = 128;

struct Grid {
  float scale;
  float bias;
};

/// Rounds ties to even without a library call, so that loops over it vectorise. Needs |value| < 2^22.
float round_small(float value) {
  constexpr float kShift = 0x1.8p23F;
  return (value + kShift) - kShift;
}

/// MLX's grid: the weight of largest magnitude gets code 0, and zero falls on a grid point.
Grid choose_grid(const float* weights, int count, float top_code) {
  float low = weights[0];
  float high = weights[0];
#pragma omp simd reduction(min : low) reduction(max : high)
  for (int i = 0; i < count; ++i) {
    low = weights[i] < low ? weights[i] : low;
    high = weights[i] > high ? weights[i] : high;
  }
  const bool from_low = std::abs(low) > std::abs(high);
  const float anchor = from_low ? low : high;
  const float step = std::max((high - low) / top_code, 1e-7F) * (from_low ? 1.0F : -1.0F);
  const float steps_to_zero = std::nearbyint(anchor / step);
  return steps_to_zero == 0 ? Grid{step, 0} : Grid{anchor / steps_to_zero, anchor};
}

// Eight codes fill exactly kBits bytes.
template <int kBits>
void unpack(const uint8_t* packed, int count, uint8_t* codes) {
  for (int i = 0; i < count; i += 8, packed += kBits) {
    uint64_t word = 0;
    std::memcpy(&word, packed, kBits);
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j)
      codes[i + j] = static_cast<uint8_t>((word >> (j * kBits)) & ((1U << kBits) - 1));
  }
}

template <int kBits>
void pack(const uint8_t* codes, int count, uint8_t* packed) {
  for (int i = 0; i < count; i += 8, packed += kBits) {
    uint64_t word = 0;
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j) word |= uint64_t{codes[i + j]} << (j * kBits);
    std::memcpy(packed, &word, kBits);
  }
}

}  // namespace

float e2m1_to_float(uint8_t code) {
  constexpr float kMagnitudes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
}

float e4m3_to_float(uint8_t code) {
  const uint32_t rest = code & 0x7FU;
  if (rest == 0x7F) return NAN;
  const float magnitude =
      rest < 8 ? static_cast<float>(rest) * 0x1p-9F : float_from_bits((rest + (120U << 3)) << 20);
  return code == rest ? magnitude : -magnitude;
}

float e8m0_to_float(uint8_t code) {
  return code == 0 ? 0x1p-127F : float_from_bits(uint32_t{code} << 23);
}

void unpack_codes(const uint8_t* packed, int bits, int count, uint8_t* codes) {
  constexpr decltype(&unpack<1>) kByWidth[] = {unpack<1>, unpack<2>, unpack<3>, unpack<4>,
                                               unpack<5>, unpack<6>, unpack<7>, unpack<8>};
  kByWidth[bits - 1](packed, count, codes);
}

void pack_codes(const uint8_t* codes, int bits, int count, uint8_t* packed) {
  constexpr decltype(&pack<1>) kByWidth[] = {pack<1>, pack<2>, pack<3>, pack<4>,
                                             pack<5>, pack<6>, pack<7>, pack<8>};
  kByWidth[bits - 1](codes, count, packed);
}

WeightFormat WeightFormat::affine(DType dtype, int bits, int group_size) {
  if (bits < 2 || bits > 8 || bits == 7) fail("affine weights have 2, 3, 4, 5, 6 or 8 bits, not {}", bits);
  if (group_size != 32 && group_size != 64 && group_size != kLargestGroup) {
    fail("affine weights have a group size of 32, 64 or 128, not {}", group_size);
  }
  return {Kind::affine, dtype, bits, group_size};
}

size_t WeightFormat::value_bytes(int cols) const {
  return is_dense() ? cols * size_of(dtype) : static_cast<size_t>(cols) * bits / 8;
}

size_t WeightFormat::scale_bytes(int cols) const {
  return is_dense() ? 0 : cols / group_size * (scale == Scale::in_dtype ? size_of(dtype) : 1);
}

std::string WeightFormat::name() const {
  if (is_dense()) return std::string(name_of(dtype));
  if (kind == Kind::affine) return fmt::format("{}-bit affine, groups of {}", bits, group_size);
  if (scale == Scale::in_dtype) return fmt::format("fp{}, groups of {}", bits, group_size);
  return fmt::format("{}fp{}", scale == Scale::e8m0 ? "mx" : "nv", bits);
}

void RowBlock::reset(const WeightFormat& new_format, int new_rows, int new_cols) {
  format = new_format;
  rows = new_rows;
  cols = new_cols;
  values.resize(rows * format.value_bytes(cols));
  scales.resize(rows * format.scale_bytes(cols));
  biases.resize(rows * format.bias_bytes(cols));
}

float RowBlock::scale_of(int row, int group) const {
  const uint8_t* stored =
      &scales[row * format.scale_bytes(cols) + format.scale_bytes(group * format.group_size)];
  if (format.scale == WeightFormat::Scale::e8m0) return e8m0_to_float(*stored);
  if (format.scale == WeightFormat::Scale::e4m3) return e4m3_to_float(*stored);
  float value = 0;
  to_floats(format.dtype, stored, 1, &value);
  return value;
}

void RowBlock::decode_row(int row, float* weights) const {
  const uint8_t* packed = values.data() + row * format.value_bytes(cols);
  if (format.is_dense()) return to_floats(format.dtype, packed, cols, weights);
  const int size = format.group_size;
  for (int first = 0; first < cols; first += size) {
    Grid grid{scale_of(row, first / size)};
    uint8_t codes[kLargestGroup];
    unpack_codes(packed + format.value_bytes(first), format.bits, size, codes);
    if (format.kind != WeightFormat::Kind::affine) {
      const auto element = format.kind == WeightFormat::Kind::fp4 ? e2m1_to_float : e4m3_to_float;
      for (int i = 0; i < size; ++i) weights[first + i] = grid.scale * element(codes[i]);
      continue;
    }
    to_floats(format.dtype, &biases[row * format.bias_bytes(cols) + format.bias_bytes(first)], 1, &grid.bias);
#pragma omp simd
    for (int i = 0; i < size; ++i) weights[first + i] = grid.scale * static_cast<float>(codes[i]) + grid.bias;
  }
}

void RowBlock::encode_row(int row, const float* weights) {
  uint8_t* packed = values.data() + row * format.value_bytes(cols);
  if (format.is_dense()) return from_floats(format.dtype, weights, cols, packed);
  const int size = format.group_size;
  size_t offset = row * format.scale_bytes(cols);
  if (format.kind != WeightFormat::Kind::affine) {
    for (int first = 0; first < cols; first += size) {
      uint8_t codes[kLargestGroup];
      scales[offset++] = encode_float_group(format, weights + first, codes);
      pack_codes(codes, format.bits, size, packed + format.value_bytes(first));
    }
    return;
  }
  const auto top_code = static_cast<float>((1 << format.bits) - 1);
  for (int first = 0; first < cols; first += size, offset += size_of(format.dtype)) {
    const Grid grid = choose_grid(weights + first, size, top_code);
    uint8_t codes[kLargestGroup];
#pragma omp simd
    for (int i = 0; i < size; ++i) {
      float code = (weights[first + i] - grid.bias) / grid.scale;
      code = code > 0 ? code : 0;
      code = code < top_code ? code : top_code;
      codes[i] = static_cast<uint8_t>(static_cast<int>(round_small(code)));
    }
    pack_codes(codes, format.bits, size, packed + format.value_bytes(first));
    from_floats(format.dtype, &grid.scale, 1, &scales[offset]);
    from_floats(format.dtype, &grid.bias, 1, &biases[offset]);
  }
}

}  // namespace treadle
