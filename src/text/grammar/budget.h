#pragma once

#include <cstdint>

#include "core/error.h"

namespace treadle::grammar {

/// Bounds work whose size a request decides. A unit is some ten nanoseconds, or a few bytes.
class Budget {
 public:
  static constexpr int64_t kUsual = 40'000'000;

  explicit Budget(int64_t units = kUsual) : left_(units) {}

  int64_t left() const { return left_; }
  void spend(size_t units) {
    left_ -= static_cast<int64_t>(units);
    if (left_ < 0) fail("it is too complex to enforce; simplify it");
  }

 private:
  int64_t left_;
};

}  // namespace treadle::grammar
