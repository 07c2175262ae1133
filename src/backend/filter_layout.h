#pragma once

#include "backend/codec_ops.h"
#include "core/arithmetic.h"

namespace treadle {

/// An order of a filter's input in which each result's taps are neighbouring rows. A view whose rows overlap
/// then makes the filter one matrix product, with no copy for each tap.
///
/// A span's *moments* are its history and then its own rows. They are sorted into phases by their remainder
/// after division by the dilation.
class FilterLayout {
 public:
  constexpr FilterLayout(const Filter& filter, const Span& span, int span_index)
      : dilation_(filter.dilation),
        moments_(filter.history() + span.rows),
        phase_rows_(divide_up(moments_, dilation_)),
        first_row_(span.first_row + span_index * spare_rows(filter)),
        rows_(span.rows + spare_rows(filter)) {}

  static constexpr int all_rows(const Filter& filter, const Batch& batch) {
    return batch.rows + batch.span_count * spare_rows(filter);
  }
  /// What a span takes beyond its own rows.
  static constexpr int spare_rows(const Filter& filter) {
    return round_up(filter.history() + filter.dilation - 1, filter.stride);
  }

  constexpr int first_row() const { return first_row_; }
  constexpr int rows() const { return rows_; }
  /// The taps of the span's result i start at the moment i * stride.
  constexpr int row_of(int moment) const {
    return first_row_ + moment % dilation_ * phase_rows_ + moment / dilation_;
  }
  /// For a row that counts from `first_row()`; -1 if it holds nothing.
  constexpr int moment_in(int row) const {
    const int phase = row / phase_rows_;
    const int moment = row % phase_rows_ * dilation_ + phase;
    return phase < dilation_ && moment < moments_ ? moment : -1;
  }

 private:
  int dilation_;
  int moments_;
  int phase_rows_;
  int first_row_;
  int rows_;
};

}  // namespace treadle
