#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/hub_settings.h"

namespace treadle {

/// How far the download of one file has come, in bytes. A file's last report has `done == total`.
struct DownloadProgress {
  std::string_view file;
  uint64_t done = 0;
  uint64_t total = 0;
};

using OnDownloadProgress = std::function<void(const DownloadProgress&)>;

/// Returns the local folder of a model, given a folder or a Hugging Face id such as "owner/name".
/// Whatever the standard cache lacks is downloaded into it; a complete model needs no network.
/// `on_progress` may be empty. If it throws, the download stops and a later call resumes it.
std::string resolve_model(const std::string& folder_or_id, const OnDownloadProgress& on_progress);

/// The same with explicit settings, where the other takes them from the environment.
std::string resolve_model(const std::string& folder_or_id, const HubSettings& settings,
                          const OnDownloadProgress& on_progress);

/// Brings the latest commit of a hub id into the cache, and returns its folder.
std::string pull_model(const std::string& id, const HubSettings& settings,
                       const OnDownloadProgress& on_progress);

struct CachedModel {
  std::string id;
  uint64_t bytes = 0;  ///< Of all its commits, and of files that other programs fetched.
  std::string folder;  ///< Empty if it cannot run without a download.
};

/// In the order of their ids.
std::vector<CachedModel> cached_models(const HubSettings& settings);
/// Fails while the model is being downloaded.
void remove_cached_model(const std::string& id, const HubSettings& settings);

}  // namespace treadle
