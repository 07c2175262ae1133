#pragma once

#include <string>

#include "treadle/media_limits.h"

namespace treadle {

/// Reads a regular file within `folder`. The path may be absolute, and may lead through links, as long as it
/// ends within. An error does not tell what exists outside.
std::string read_within(const std::string& folder, const std::string& path, const MediaLimits& limits);

}  // namespace treadle
