#pragma once

#include <functional>
#include <span>
#include <string>

#include "treadle/media_limits.h"

namespace treadle {

struct DownloadRules {
  /// Each is a name or an address, perhaps after "*." for all names below it, and perhaps with a port.
  std::span<const std::string> hosts;
  MediaLimits limits;
  double deadline = 0;  ///< By `seconds_now`.
  std::function<bool()> is_abandoned;
};

/// Fetches an http or https URL without a proxy. No connection is made to a host that the rules do not list,
/// after a redirect either. Errors name hosts but not URLs, which may hold secrets.
std::string download(const std::string& url, const DownloadRules& rules);

/// Throws unless this can be one of `DownloadRules::hosts`.
void check_media_host(const std::string& host);

}  // namespace treadle
