#pragma once

#include <string_view>

#include "text/grammar/dfa.h"

namespace treadle::grammar {

enum class Anchoring : uint8_t {
  whole,     ///< The pattern must match all of a text.
  anywhere,  ///< It must match some part, as JSON Schema has it.
};

/// Where ECMAScript and Python disagree on a class such as `\w`, only what both would match is matched.
Dfa compile_regex(std::string_view pattern, Anchoring anchoring, Budget& budget);

}  // namespace treadle::grammar
