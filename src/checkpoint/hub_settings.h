#pragma once

#include <functional>
#include <string>

namespace treadle {

/// Where the hub and its cache are. Empty strings mean none, or the system's default.
struct HubSettings {
  std::string cache;
  std::string endpoint = "https://huggingface.co";
  std::string token;
  /// Read only when `token` is empty and the hub is needed.
  std::string token_file;
  std::string ca_file;
  std::string ca_folder;
  bool offline = false;
  /// A connection that brings nothing for this long is dropped and made again.
  int stall_seconds = 30;
  /// Doubles with each failure in a row.
  int retry_pause_ms = 500;

  /// Reads the variables that huggingface_hub reads. `variable` gives null for one that is not set.
  static HubSettings from_environment(const std::function<const char*(const char*)>& variable);
};

}  // namespace treadle
