#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace treadle {

/// The experts that one sequence's rows chose. Rounding flips near ties, so to compare two back ends the
/// first run records its choices and the second is made to repeat them.
struct RoutingLog {
  bool replay = false;  ///< The sequence must then be alone in its steps.
  /// By the count of expert layers before, and the row's place in the cache.
  std::map<std::pair<int, int>, std::vector<int32_t>> choices;
};

}  // namespace treadle
