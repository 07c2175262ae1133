#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace treadle {

/// How far the download of one file has come, in bytes. A file's last report has `done == total`.
struct DownloadProgress {
  std::string_view file;
  uint64_t done = 0;
  uint64_t total = 0;
};

/// Returns the local folder of a model, given a folder or a Hugging Face id such as "owner/name".
/// Whatever the standard cache lacks is downloaded into it; a complete model needs no network.
/// `on_progress` may be empty. If it throws, the download stops and a later call resumes it.
std::string resolve_model(const std::string& folder_or_id,
                          const std::function<void(const DownloadProgress&)>& on_progress);

}  // namespace treadle
