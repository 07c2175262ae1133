#pragma once

#include <string>
#include <string_view>

namespace treadle::tokenizer {

/// Rewrites a regular expression from Oniguruma's dialect, which tokenizer.json uses, into PCRE2's.
/// Malformed input is passed on, for PCRE2 to diagnose.
std::string to_pcre2_syntax(std::string_view pattern);

}  // namespace treadle::tokenizer
