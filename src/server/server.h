#pragma once

#include "server/settings.h"

namespace treadle {

/// Serves until SIGTERM or SIGINT, and then until the requests under way are answered. `on_ready` is told the
/// server's address once the first model is loaded.
void serve(const ServerSettings& settings, const std::function<void(const std::string& url)>& on_ready);

}  // namespace treadle
