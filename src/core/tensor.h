#pragma once

#include "core/dtype.h"

namespace treadle {

/// A view of rows of numbers in a back end's memory. It owns nothing.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  int rows = 0;
  int cols = 0;
  int stride = 0;  ///< Elements from one row to the next.

  explicit operator bool() const { return data != nullptr; }

  template <typename T>
  T* row(int index) const {
    return static_cast<T*>(data) + static_cast<ptrdiff_t>(index) * stride;
  }

  Tensor slice_rows(int first, int count) const {
    return {static_cast<char*>(data) + size_of(dtype) * first * stride, dtype, count, cols, stride};
  }

  Tensor slice_cols(int first, int count) const {
    return {static_cast<char*>(data) + size_of(dtype) * first, dtype, rows, count, stride};
  }
};

}  // namespace treadle
