#pragma once

#include <optional>

#include "core/json.h"
#include "text/grammar/lexeme.h"

namespace treadle::grammar {

constexpr int64_t kLargestDivisor = 100'000;

/// What a schema asks of a number.
class NumberRange {
 public:
  explicit NumberRange(bool whole) : whole_(whole) {}

  /// Adds the numeric keywords of a schema.
  void restrict(const Json& schema);

  bool contains(const Json& number) const;
  bool empty() const { return lowest_ && highest_ && *lowest_ > *highest_; }
  /// Numbers as JSON writes them, with an exponent only after a single digit.
  Lexeme lexeme(Budget& budget) const;

  auto operator<=>(const NumberRange&) const = default;

 private:
  /// Wide enough for every int64_t and every double.
  using Value = long double;

  Value inclusive(const Json& bound, bool exclusive, int inwards) const;

  bool whole_;
  int64_t divisor_ = 1;
  std::optional<Value> lowest_;
  std::optional<Value> highest_;
};

}  // namespace treadle::grammar
