#include "checkpoint/hub.h"

#include <algorithm>
#include <cstdlib>

#include "checkpoint/hub_download.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"

namespace treadle {
namespace {

bool is_hub_name(std::string_view name) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  constexpr auto kNone = std::string_view::npos;
  return !name.empty() && name.find_first_not_of(kLetters) == kNone && !name.starts_with('.') &&
         name.find("--") == kNone && name.find("..") == kNone;
}

/// "owner/name", or a bare name as the oldest models have.
bool is_hub_id(std::string_view id) {
  const size_t slash = id.find('/');
  return is_hub_name(id.substr(0, slash)) &&
         (slash == std::string_view::npos || is_hub_name(id.substr(slash + 1)));
}

HubCache cache_of(const std::string& id, const HubSettings& settings) {
  if (!is_hub_id(id)) fail("'{}' is not a hub id such as owner/name", id);
  return {settings.cache, id};
}

/// Runs `work`, and says in its error what was being downloaded.
template <typename Work>
auto downloading(std::string_view what, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind(), "cannot download {}: {}", what, error.what());
  }
}

/// How much of a commit is cached. Another program may have taken what it needs to run, and left out an
/// optional file.
enum class Cached { partly, enough, wholly };

Cached how_cached(const HubCache& cache, const std::string& commit) {
  if (commit.empty()) return Cached::partly;
  const std::string snapshot = cache.snapshot(commit);
  const std::optional<HubFiles> files = cache.listing(commit);
  if (!files) return looks_complete(snapshot) ? Cached::wholly : Cached::partly;
  const auto held = [&](const HubFile& file) { return cache.holds(commit, file); };
  const HubFiles weights = weight_files(*files, snapshot);
  if (weights.empty() || !std::ranges::all_of(weights, held)) return Cached::partly;
  if (std::ranges::all_of(companion_files(*files), held)) return Cached::wholly;
  return looks_complete(snapshot) ? Cached::enough : Cached::partly;
}

struct Revision {
  std::string commit;
  HubFiles files;
};

Revision latest_revision(HubClient& client, const std::string& id) {
  const Json model = client.get_json(fmt::format("/api/models/{}/revision/main", id));
  if (!model["sha"].is_string() || !is_hex(model["sha"].as_string(), kSha1Digits)) {
    fail(ErrorKind::unavailable, "the hub's answer names no commit; check HF_ENDPOINT");
  }
  Revision revision{.commit = model["sha"].as_string()};
  const Json tree =
      client.get_json(fmt::format("/api/models/{}/tree/{}?recursive=true&expand=false", id, revision.commit));
  for (const Json& entry : tree.as_array()) {
    if (entry["type"] != Json("file")) continue;
    const Json& stored = entry["lfs"].is_object() ? entry["lfs"] : entry;
    revision.files.push_back({.name = entry["path"].as_string(),
                              .size = static_cast<uint64_t>(stored["size"].as_integer()),
                              .hash = stored["oid"].as_string()});
  }
  return revision;
}

void check_is_model(const HubFiles& files, const std::string& snapshot) {
  if (weight_files(files, snapshot).empty()) {
    fail("it has no .safetensors weights; choose a copy in that format (not GGUF, ONNX or .bin)");
  }
  const auto is_config = [](const HubFile& file) {
    return file.name == "config.json" || file.name == "drama.json";
  };
  if (std::ranges::none_of(files, is_config)) fail("it has no config.json");
}

/// Brings the latest commit into the cache. Files that an older commit shares are not fetched again, and
/// the older one stays current until the new one is whole.
std::string download_model(const std::string& id, const HubCache& cache, const HubSettings& settings,
                           const OnDownloadProgress& on_progress) {
  if (settings.offline) {
    fail(ErrorKind::unavailable,
         "cannot download {}: HF_HUB_OFFLINE is set, and it is neither a folder nor complete in {}", id,
         settings.cache);
  }
  HubClient client(settings);
  const Revision revision = downloading(id, [&] { return latest_revision(client, id); });
  std::string snapshot = cache.snapshot(revision.commit);
  const auto bring = [&](const HubFiles& files) {
    downloading(id, [&] { cache.make_room(revision.commit, files); });
    for (const HubFile& file : files) {
      if (cache.holds(revision.commit, file)) continue;
      downloading(fmt::format("{} of {}", file.name, id),
                  [&] { download_file(client, cache, id, revision.commit, file, on_progress); });
    }
  };

  downloading(id, [&] { check_is_model(revision.files, snapshot); });
  bring(companion_files(revision.files));
  bring(weight_files(revision.files, snapshot));
  cache.save_listing(revision.commit, revision.files);
  cache.set_main_commit(revision.commit);
  return snapshot;
}

}  // namespace

std::string resolve_model(const std::string& folder_or_id, const OnDownloadProgress& on_progress) {
  return resolve_model(folder_or_id, HubSettings::from_environment(std::getenv), on_progress);
}

std::string resolve_model(const std::string& folder_or_id, const HubSettings& settings,
                          const OnDownloadProgress& on_progress) {
  if (is_directory(folder_or_id)) return folder_or_id;
  if (path_exists(folder_or_id)) fail("{} is a file; give the folder that holds config.json", folder_or_id);
  if (!is_hub_id(folder_or_id)) {
    fail("there is no folder \"{}\"; give a model's folder, or a hub id such as owner/name", folder_or_id);
  }

  const HubCache cache(settings.cache, folder_or_id);
  const std::string commit = cache.main_commit();
  const Cached cached = how_cached(cache, commit);
  if (cached == Cached::wholly) return cache.snapshot(commit);
  try {
    return download_model(folder_or_id, cache, settings, on_progress);
  } catch (const Error& error) {
    if (cached == Cached::partly) throw;
    warn("{}; using the files that are cached", error.what());
    return cache.snapshot(commit);
  }
}

std::string pull_model(const std::string& id, const HubSettings& settings,
                       const OnDownloadProgress& on_progress) {
  const HubCache cache = cache_of(id, settings);
  if (settings.offline) fail(ErrorKind::unavailable, "cannot download {}: HF_HUB_OFFLINE is set", id);
  return download_model(id, cache, settings, on_progress);
}

std::vector<CachedModel> cached_models(const HubSettings& settings) {
  std::vector<CachedModel> models;
  for (const std::string& id : HubCache::ids_in(settings.cache)) {
    if (!is_hub_id(id)) continue;
    const HubCache cache(settings.cache, id);
    const std::string commit = cache.main_commit();
    models.push_back(
        {id, cache.bytes(), how_cached(cache, commit) == Cached::partly ? "" : cache.snapshot(commit)});
  }
  return models;
}

void remove_cached_model(const std::string& id, const HubSettings& settings) {
  const HubCache cache = cache_of(id, settings);
  if (cache.is_downloading())
    fail(ErrorKind::unavailable, "{} is being downloaded; try again afterwards", id);
  cache.remove();
}

}  // namespace treadle
