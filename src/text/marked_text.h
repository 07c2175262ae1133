#pragma once

#include <string>
#include <vector>

namespace treadle {

/// Text that remembers which of its bytes came from a user or a tool. A control token spelled, wholly or
/// partly, by such bytes is encoded as ordinary text.
struct MarkedText {
  struct Range {
    size_t begin;
    size_t end;
    bool operator==(const Range&) const = default;
  };

  std::string text;
  std::vector<Range> untrusted;  ///< In order, neither empty nor touching.
};

}  // namespace treadle
