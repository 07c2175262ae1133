#pragma once

#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace treadle::jinja {

class Budget;

/// One call of a filter, test, method or function. Arguments are numbered as its parameters are.
struct Call {
  const Value& self;  ///< What is filtered or tested, or the method's object.
  Arguments arguments;
  uint32_t omitted = 0;      ///< One bit for each parameter that the caller left out.
  Budget* budget = nullptr;  ///< Set for filters and tests.

  bool has(size_t index) const { return index < arguments.positional.size() && (omitted >> index & 1U) == 0; }
  /// None for an argument that was left out.
  const Value& operator[](size_t index) const { return arguments.positional.at(index); }
  Value get(size_t index, const Value& fallback) const { return has(index) ? (*this)[index] : fallback; }
};

struct Builtin {
  std::string_view name;
  /// Names between spaces, each followed by "?" if it is optional; or "*" to take any arguments as they come.
  std::string_view parameters;
  Value (*run)(const Call&);

  Value operator()(const Value& self, Arguments arguments = {}, Budget* budget = nullptr) const;
};

// Each gives null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_string_method(std::string_view name);

// The three families that `find_filter` searches.
std::span<const Builtin> scalar_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> text_filters();

}  // namespace treadle::jinja
