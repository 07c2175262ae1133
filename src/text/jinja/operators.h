#pragma once

#include <array>
#include <functional>

#include "text/jinja/value.h"

// Python's operators and its protocols for containers.
namespace treadle::jinja {

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  equal,
  not_equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in,
};

constexpr auto kOperatorSpellings = std::to_array<std::string_view>(
    {"+", "-", "*", "/", "//", "%", "**", "==", "!=", "<", "<=", ">", ">=", "in", "not in"});

/// For the operators up to `power`. A string on the left grows in place when nothing else shares it.
Value calculate(Operator op, Value left, const Value& right);
/// For the operators from `equal` on.
bool compare(Operator op, const Value& left, const Value& right);
Value negate(const Value& value);

bool is_iterable(const Value& value);
int64_t length(const Value& value);
/// A value that `has_items`: a string's characters, a dict's keys, the rest of a generator, which is spent.
Value iterate(const Value& value);

/// `value[key]` without the fall-back on attributes.
std::optional<Value> find_item(const Value& value, const Value& key);
/// `value[start:stop:step]`, where a bound that is left out is none.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step = {});

using SortKey = std::function<Value(const Value&)>;
/// A stable sort, by `key` if there is one.
Items sorted(const Items& items, const SortKey& key = nullptr, bool reverse = false);

}  // namespace treadle::jinja
