#pragma once

#include <memory>

#include "checkpoint/weight_format.h"

namespace treadle {

/// A weight matrix that can be read a few rows at a time, so that loading never holds a second copy of it.
/// Rows are outputs and columns are inputs.
class MatrixSource {
 public:
  MatrixSource(int rows, int cols, const WeightFormat& format) : rows_(rows), cols_(cols), format_(format) {}
  MatrixSource(const MatrixSource&) = delete;
  MatrixSource& operator=(const MatrixSource&) = delete;
  virtual ~MatrixSource() = default;

  int rows() const { return rows_; }
  int cols() const { return cols_; }
  const WeightFormat& format() const { return format_; }
  size_t bytes() const { return rows_ * format_.row_bytes(cols_); }

  /// May be called from several threads at once. Slices of 100 kB or more are cheapest.
  void read(int first_row, int count, RowBlock& block) const {
    block.reset(format_, count, cols_);
    fill(first_row, block);
  }

 private:
  virtual void fill(int first_row, RowBlock& block) const = 0;

  int rows_;
  int cols_;
  WeightFormat format_;
};

using SharedSource = std::shared_ptr<const MatrixSource>;

/// The same weights, cast, quantised or dequantised as they are read.
SharedSource converted(SharedSource source, const WeightFormat& format);

/// The same codes, with their scales and biases cast.
SharedSource with_scale_type(SharedSource source, DType dtype);

/// For float matrices stored as [inputs, outputs]. The first read fetches the whole source.
SharedSource transposed(SharedSource source);

struct RowRun {
  int first;
  int count;
};

/// The given rows, in the given order.
SharedSource selected_rows(SharedSource source, const std::vector<RowRun>& runs);

/// The rows of matrices of one shape and format, one matrix after another.
SharedSource stacked(std::vector<SharedSource> sources);

/// Zero-centred weights with about the given standard deviation, the same for the same seed.
SharedSource random_matrix(int rows, int cols, const WeightFormat& format, float deviation, uint64_t seed);

}  // namespace treadle
