#pragma once

#include "text/jinja/value.h"

namespace treadle::jinja {

/// Python's `pattern % values`.
Value format_with_percent(const Value& pattern, const Value& values);

/// Python's `pattern.format(...)`.
Value format_with_braces(const Value& pattern, const Arguments& arguments);

}  // namespace treadle::jinja
