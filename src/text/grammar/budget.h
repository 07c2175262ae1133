#pragma once

#include <cstdint>

#include "core/error.h"

namespace treadle::grammar {

/// Bounds work whose size a request decides. A unit is some ten nanoseconds, or a few bytes.
class Budget {
 public:
  void spend(size_t units) {
    left_ -= static_cast<int64_t>(units);
    if (left_ < 0) fail("it is too complex to enforce; simplify it");
  }

 private:
  int64_t left_ = 40'000'000;
};

}  // namespace treadle::grammar
