#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "text/tokenizer/field.h"
#include "text/tokenizer/marks.h"

namespace treadle::tokenizer {

/// The "normalizer" of tokenizer.json.
class Normalizer {
 public:
  using Step = std::function<void(std::string_view text, Rewriter& out)>;

  explicit Normalizer(const Field& component);

  MarkedText normalize(MarkedText text) const;

 private:
  std::vector<Step> steps_;
};

/// Replaces each sequence that is not UTF-8 with U+FFFD. The later stages rely on this.
MarkedText repair(const MarkedText& text);

}  // namespace treadle::tokenizer
