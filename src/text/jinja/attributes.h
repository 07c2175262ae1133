#pragma once

#include "text/jinja/value.h"

// Jinja's two forgiving look-ups. Both give an undefined value for what is missing, and fail on one.
namespace treadle::jinja {

/// `value.name`: an attribute or method, else an item.
Value get_attribute(const Value& value, const Value& name);

/// `value[key]`: an item, else an attribute or method.
Value get_item(const Value& value, const Value& key);

/// An attribute or method only.
std::optional<Value> find_attribute(const Value& value, const Value& name);

/// A step of a path such as "calls.0.name": a number if it is all digits.
Value index_or_name(std::string_view step);

}  // namespace treadle::jinja
