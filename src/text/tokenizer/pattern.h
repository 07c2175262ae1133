#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/tokenizer/field.h"

namespace treadle::tokenizer {

/// A fixed string or a regular expression to search for.
class Pattern {
 public:
  using OnMatch = std::function<void(size_t begin, size_t end)>;

  /// Reads `{"String": ...}` or `{"Regex": ...}`.
  static Pattern read(const Field& field);
  static Pattern literal(std::string text);
  /// Takes Oniguruma's syntax.
  static Pattern regex(std::string_view source);

  /// Reports the matches in valid UTF-8 from left to right. They do not overlap, but may be empty.
  void for_each_match(std::string_view text, const OnMatch& on_match) const;

 private:
  class Regex;

  std::string literal_;
  std::shared_ptr<const Regex> regex_;
};

}  // namespace treadle::tokenizer
