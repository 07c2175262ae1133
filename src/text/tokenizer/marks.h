#pragma once

#include <string_view>

#include "text/marked_text.h"

namespace treadle::tokenizer {

/// Whether any byte from `begin` up to `end` is untrusted.
bool touches_untrusted(const MarkedText& text, size_t begin, size_t end);

MarkedText slice(const MarkedText& text, size_t begin, size_t end);

/// Copies a text with changes made from left to right. What replaces an untrusted byte is untrusted.
class Rewriter {
 public:
  explicit Rewriter(const MarkedText& source) : source_(source) {}

  void replace(size_t begin, size_t end, std::string_view replacement);
  MarkedText finish();

 private:
  void copy_up_to(size_t end);

  const MarkedText& source_;
  MarkedText result_;
  size_t copied_ = 0;
};

}  // namespace treadle::tokenizer
