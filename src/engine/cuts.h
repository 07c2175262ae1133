#pragma once

#include <algorithm>
#include <vector>

namespace treadle {

/// The lengths at which a sequence may stop between steps, and from which others may go on.
struct Cuts {
  struct Stretch {
    int begin = 0;
    int end = 0;
  };

  int period = 1;               ///< Only multiples of this.
  std::vector<Stretch> wholes;  ///< Nowhere inside these, which are in order and need a period of 1.

  /// The nearest cut that is not after `length`.
  int before(int length) const {
    const Stretch* whole = around(length);
    return whole != nullptr ? whole->begin : length / period * period;
  }
  /// The nearest cut that is not before `length`.
  int after(int length) const {
    const Stretch* whole = around(length);
    return whole != nullptr ? whole->end : (length + period - 1) / period * period;
  }
  bool allows(int length) const { return before(length) == length; }

 private:
  const Stretch* around(int length) const {
    const auto next = std::ranges::upper_bound(wholes, length, {}, &Stretch::end);
    return next != wholes.end() && next->begin < length ? &*next : nullptr;
  }
};

}  // namespace treadle
