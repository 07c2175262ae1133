#pragma once

#include "server/settings.h"

namespace treadle {

/// Who may use the server. A web page can make its visitor's browser call a loopback port, under the page's
/// origin or, by rebinding its DNS name, under the page's host name; both are turned away.
class Access {
 public:
  Access(AccessSettings settings, bool on_loopback);

  /// Throws a 403 for a foreign host name or origin.
  void check_source(const HttpRequest& request) const;
  /// Also true if no key is needed.
  bool has_key(const HttpRequest& request) const;

 private:
  AccessSettings settings_;
  bool checks_hosts_;
};

}  // namespace treadle
