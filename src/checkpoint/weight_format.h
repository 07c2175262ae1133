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
  };

  Kind kind = Kind::dense;
  DType dtype = DType::f32;
  int bits = 0;        ///< Affine: 2, 3, 4, 5, 6 or 8.
  int group_size = 0;  ///< Affine: 32, 64 or 128 neighbours in a row share a scale and a bias.

  static WeightFormat dense(DType dtype) { return {Kind::dense, dtype}; }
  /// Throws unless the width and the group size are ones that MLX has.
  static WeightFormat affine(DType dtype, int bits, int group_size);

  bool is_dense() const { return kind == Kind::dense; }
  /// Bytes of one row's values or codes.
  size_t value_bytes(int cols) const;
  /// Bytes of one row's scales, and likewise of its biases.
  size_t scale_bytes(int cols) const;
  size_t row_bytes(int cols) const { return value_bytes(cols) + 2 * scale_bytes(cols); }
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
  /// Writes `cols` weights.
  void decode_row(int row, float* weights) const;
  /// Rounds or quantises `cols` weights, giving the same bits as MLX on a CPU.
  void encode_row(int row, const float* weights);
};

/// Spreads packed codes into one byte each. `count` is a multiple of 8.
void unpack_codes(const uint8_t* packed, int bits, int count, uint8_t* codes);
void pack_codes(const uint8_t* codes, int bits, int count, uint8_t* packed);

}  // namespace treadle
