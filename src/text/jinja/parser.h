#pragma once

#include "text/jinja/syntax.h"

namespace treadle::jinja {

/// Errors start with `name` and the line.
Program parse(std::string_view source, const std::string& name);

}  // namespace treadle::jinja
