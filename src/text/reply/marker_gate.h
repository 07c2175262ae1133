#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"

namespace treadle {

class Tokenizer;

/// Watches free text for a marker at which other rules take over. A token may both complete the marker and
/// run past it, so such tokens must be judged before one is drawn.
class MarkerGate {
 public:
  /// With `leads_text`, only white space may come before the marker. The tokenizer must outlive the gate.
  MarkerGate(std::string marker, bool leads_text, const Tokenizer& tokenizer);

  const std::string& marker() const { return marker_; }
  bool leads_text() const { return leads_text_; }

  /// Visits each token that would complete the marker after `text`, with the bytes that it has beyond.
  void for_each_crossing(std::string_view text, FunctionRef<void(int32_t, std::string_view)> visit) const;
  /// Those bytes, if this token is such a one.
  std::optional<std::string_view> crossing(std::string_view text, int32_t token) const;

 private:
  struct Crossing {
    int32_t token;
    size_t needs;  ///< So many bytes of the marker must have come already.
    std::string_view beyond;
  };

  std::string marker_;
  bool leads_text_;
  std::vector<Crossing> crossings_;
};

}  // namespace treadle
