#pragma once

#include <string>

#include "cli/flags.h"

namespace treadle {

/// What `cache-prompt` leaves in its file for `generate`: the text, and the flags that shaped its cache.
std::string describe_saved_prompt(const std::string& text, const std::string& model, const Flags& flags);

/// Sets those flags as they were, and returns the text. One that was given otherwise is an error.
std::string resume_saved_prompt(const std::string& path, Flags& flags);

}  // namespace treadle
