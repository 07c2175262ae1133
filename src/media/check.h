#pragma once

#include "media/limits.h"
#include "treadle/request.h"

namespace treadle {

/// Throws for whatever a file's headers show to be wrong. It needs no model and decodes nothing.
void check_headers(Media::Kind kind, std::string_view bytes, const MediaLimits& limits);

}  // namespace treadle
