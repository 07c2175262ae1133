#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace treadle {

/// One of the few internal weight types that every stored format maps onto.
struct WeightFormat {
  enum class Kind : uint8_t {
    dense,   ///< One `dtype` value for each weight.
    affine,  ///< MLX's scale * code + bias, with unsigned codes, and scales and biases in `dtype`.
    fp4,     ///< scale * E2M1 code.
    fp8,     ///< scale * E4M3 code.
  };
  /// How the scales of fp4 and fp8 are stored. Every one-byte scale is exact in bfloat16.
  enum class Scale : uint8_t { in_dtype, e8m0, e4m3 };

  Kind kind = Kind::dense;
  DType dtype = DType::f32;
  int bits = 0;  ///< Affine: 2, 3, 4, 5, 6 or 8.
  /// So many neighbours in a row share a scale: 32, 64 or 128, and for fp4 also 16.
  int group_size = 0;
  Scale scale = Scale::in_dtype;

  static WeightFormat dense(DType dtype) { return {Kind::dense, dtype}; }
  /// Throws unless the width and the group size are ones that MLX has.
  static WeightFormat affine(DType dtype, int bits, int group_size);
  /// MLX's float modes. Their `dtype` is what the weights dequantise to.
  static WeightFormat mxfp4(DType dtype) { return {Kind::fp4, dtype, 4, 32, Scale::e8m0}; }
  static WeightFormat nvfp4(DType dtype) { return {Kind::fp4, dtype, 4, 16, Scale::e4m3}; }
  static WeightFormat mxfp8(DType dtype) { return {Kind::fp8, dtype, 8, 32, Scale::e8m0}; }
  /// With float32 scales, into which block, channel and tensor scales are spread or multiplied.
  static WeightFormat scaled_fp8(int group_size) { return {Kind::fp8, DType::f32, 8, group_size}; }
  static WeightFormat scaled_fp4() { return {Kind::fp4, DType::f32, 4, 16}; }

  bool is_dense() const { return kind == Kind::dense; }
  /// False for the two formats above, which MLX cannot store and `encode_row` cannot make.
  bool is_mlx() const { return is_dense() || kind == Kind::affine || scale != Scale::in_dtype; }
  /// Bytes of one row's values or codes.
  size_t value_bytes(int cols) const;
  size_t scale_bytes(int cols) const;
  size_t bias_bytes(int cols) const { return kind == Kind::affine ? scale_bytes(cols) : 0; }
  size_t row_bytes(int cols) const { return value_bytes(cols) + scale_bytes(cols) + bias_bytes(cols); }
  /// "bfloat16" or "4-bit affine, groups of 64".
  std::string name() const;

  bool operator==(const WeightFormat&) const = default;
};

/// Consecutive rows of a matrix as MLX stores them: three row-major arrays. A row's codes are one bit
/// stream, least significant bit first.
struct RowBlock {
  WeightFormat format;
  int rows = 0;
  int cols = 0;
  std::vector<uint8_t> values;
  std::vector<uint8_t> scales;
  std::vector<uint8_t> biases;

  /// Sizes the arrays, keeping their memory from an earlier use.
  void reset(const WeightFormat& new_format, int new_rows, int new_cols);
  /// A group's scale, however it is stored.
  float scale_of(int row, int group) const;
  /// Writes `cols` weights.
  void decode_row(int row, float* weights) const;
  /// Rounds or quantises `cols` weights, giving the same bits as MLX on a CPU.
  void encode_row(int row, const float* weights);
};

float e2m1_to_float(uint8_t code);
/// The "fn" variant, which has no infinities.
float e4m3_to_float(uint8_t code);
float e8m0_to_float(uint8_t code);

/// Spreads packed codes into one byte each. `count` is a multiple of 8.
void unpack_codes(const uint8_t* packed, int bits, int count, uint8_t* codes);
void pack_codes(const uint8_t* codes, int bits, int count, uint8_t* packed);

}  // namespace treadle
