#pragma once

#include "treadle/media_limits.h"

namespace treadle {

// Each throws an error that gives the amount, the limit and the flag that raises it.
void check_media_count(size_t items, const MediaLimits& limits);
void check_media_bytes(size_t bytes, const MediaLimits& limits);
void check_pixels(int64_t width, int64_t height, const MediaLimits& limits);
void check_duration(double seconds, const MediaLimits& limits);

}  // namespace treadle
