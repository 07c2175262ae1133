#pragma once

#include "step/cache_layout.h"
#include "treadle/options.h"

namespace treadle {

/// Throws an error that names the option that is out of range or has no effect.
CacheSettings cache_settings_of(const LoadOptions& options);

/// The bound on the disk tier: the user's, or else a quarter of the room that the folder's disk has for it.
size_t disk_limit_of(const LoadOptions& options);

}  // namespace treadle
