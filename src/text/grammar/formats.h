#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/grammar.h"

namespace treadle::grammar {

/// The usual spellings of a JSON Schema `format`.
struct Format {
  std::string pattern;  ///< Empty if the format only describes a value, as "password" does.
  int32_t longest = kUnbounded;
};

std::optional<Format> find_format(std::string_view name);

}  // namespace treadle::grammar
