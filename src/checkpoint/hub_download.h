#pragma once

#include <string>

#include "checkpoint/hub.h"
#include "checkpoint/hub_cache.h"
#include "checkpoint/hub_client.h"

namespace treadle {

/// Brings one file into the snapshot of `commit`. It appears there only once it is whole and its checksum
/// is right; a part stays for the next call. Other processes, Python's too, wait for it and share it.
void download_file(HubClient& client, const HubCache& cache, const std::string& id, const std::string& commit,
                   const HubFile& file, const OnDownloadProgress& on_progress);

}  // namespace treadle
