#pragma once

#include "text/grammar/budget.h"
#include "text/grammar/grammar.h"

namespace treadle::grammar {

/// The work of GrammarBuilder::json.
Rule compile_schema(GrammarBuilder& builder, const Json& schema, const Json& root, std::string_view path,
                    const JsonStyle& style, Budget& budget);

}  // namespace treadle::grammar
