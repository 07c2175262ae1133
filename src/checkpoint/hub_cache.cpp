#include "checkpoint/hub_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "core/error.h"
#include "core/file.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";
constexpr int kTreeFormat = 1;
// huggingface_hub would take a snapshot for broken if a listing under its own name showed files that we
// left out, so ours has the same format and another name.
constexpr const char* kOwnListing = ".treadle.json";
constexpr const char* kPythonListing = ".json";

std::string folder_name(std::string id) {
  if (const size_t slash = id.find('/'); slash != std::string::npos) id.replace(slash, 1, "--");
  return std::string(kFolderPrefix) + id;
}

void make_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail_to_write_cache(path, error.value());
}

/// Readers see the old contents or the new, never a part.
void replace_file(const std::string& path, std::string_view contents) {
  make_folder(fs::path(path).parent_path());
  const std::string draft = fmt::format("{}.{}.tmp", path, ::gettid());
  try {
    write_file(draft, contents);
    move_file(draft, path);
  } catch (const Error&) {
    ::unlink(draft.c_str());
    throw;
  }
}

std::optional<HubFiles> read_listing(const std::string& path) {
  try {
    const Json tree = read_json_file(path);
    if (tree["format_version"] != Json(kTreeFormat)) return std::nullopt;
    HubFiles files;
    for (const auto& [name, entry] : tree["files"].as_object()) {
      files.push_back({.name = name, .size = static_cast<uint64_t>(entry["size"].as_integer())});
    }
    return files;
  } catch (const Error&) {
    return std::nullopt;  // absent or damaged: the hub has another
  }
}

/// Empty for a folder that is not there.
template <typename Iterator = fs::directory_iterator>
std::vector<fs::directory_entry> entries_of(const std::string& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (Iterator next(folder, error); !error && next != Iterator(); next.increment(error))
    entries.push_back(*next);
  if (error && error != std::errc::no_such_file_or_directory)
    fail(ErrorKind::unavailable, "cannot read {}: {}", folder, error.message());
  return entries;
}

bool is_locked(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool locked = ::flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  ::close(descriptor);
  return locked;
}

bool has_size(const std::string& path, uint64_t size) {
  return path_exists(path) && size_on_disk(path) == size;
}

}  // namespace

HubCache::HubCache(const std::string& root, const std::string& id)
    : folder_(root + "/" + folder_name(id)), locks_(root + "/.locks/" + folder_name(id)) {}

std::vector<std::string> HubCache::ids_in(const std::string& root) {
  std::vector<std::string> ids;
  for (const fs::directory_entry& entry : entries_of(root)) {
    std::string name = entry.path().filename();
    if (!name.starts_with(kFolderPrefix) || !is_directory(entry.path())) continue;
    name.erase(0, kFolderPrefix.size());
    if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
    ids.push_back(std::move(name));
  }
  std::ranges::sort(ids);
  return ids;
}

std::string HubCache::main_commit() const {
  const std::string path = folder_ + "/refs/main";
  if (!path_exists(path)) return "";
  const std::string commit = read_file(path).substr(0, kSha1Digits);
  return is_hex(commit, kSha1Digits) ? commit : "";
}

void HubCache::set_main_commit(const std::string& commit) const {
  replace_file(folder_ + "/refs/main", commit);
}

std::optional<HubFiles> HubCache::listing(const std::string& commit) const {
  const std::string stem = folder_ + "/trees/" + commit;
  if (auto files = read_listing(stem + kOwnListing)) return files;
  return read_listing(stem + kPythonListing);
}

void HubCache::save_listing(const std::string& commit, const HubFiles& files) const {
  Json entries = Json::object();
  for (const HubFile& file : files) entries.set(file.name, Json::object({{"size", file.size}}));
  const Json tree = Json::object({{"format_version", kTreeFormat}, {"files", std::move(entries)}});
  replace_file(folder_ + "/trees/" + commit + kOwnListing, tree.dump(1));
}

bool HubCache::has_blob(const HubFile& file) const {
  return has_size(blob(file), file.size);
}

bool HubCache::holds(const std::string& commit, const HubFile& file) const {
  return has_size(snapshot(commit) + "/" + file.name, file.size);
}

void HubCache::make_room(const std::string& commit, const HubFiles& files) const {
  for (const std::string& path : {folder_ + "/blobs", snapshot(commit), locks_}) make_folder(path);
  uint64_t needed = 0;
  for (const HubFile& file : files) {
    if (holds(commit, file) || has_blob(file)) continue;
    needed += file.size - std::min(file.size, size_on_disk(partial_blob(file)));
  }
  std::error_code unknown;
  const fs::space_info disk = fs::space(folder_, unknown);
  // Some network file systems report no size at all.
  if (!unknown && disk.capacity > 0 && disk.available < needed) {
    constexpr uint64_t kMegabyte = 1'000'000;
    fail(ErrorKind::unavailable,
         "it needs {} MB but {} has {} MB free; free some space or set HF_HOME to another disk",
         (needed + kMegabyte - 1) / kMegabyte, folder_, disk.available / kMegabyte);
  }
}

void HubCache::link(const std::string& commit, const HubFile& file) const {
  const std::string path = snapshot(commit) + "/" + file.name;
  ::unlink(path.c_str());
  if (::symlink(("../../blobs/" + file.hash).c_str(), path.c_str()) == 0) return;
  if (errno != EPERM && errno != EOPNOTSUPP) fail_to_write_cache(path, errno);
  move_file(blob(file), path);  // this file system has no links
}

uint64_t HubCache::bytes() const {
  uint64_t total = 0;
  for (const fs::directory_entry& entry : entries_of<fs::recursive_directory_iterator>(folder_))
    total += entry.is_symlink() ? 0 : size_on_disk(entry.path());
  return total;
}

bool HubCache::is_downloading() const {
  return std::ranges::any_of(entries_of(locks_), is_locked, &fs::directory_entry::path);
}

void HubCache::remove() const {
  std::error_code error;
  fs::remove_all(folder_, error);
  if (error) fail(ErrorKind::unavailable, "cannot remove {}: {}", folder_, error.message());
}

uint64_t size_on_disk(const std::string& path) {
  std::error_code absent;
  const uint64_t size = fs::file_size(path, absent);
  return absent ? 0 : size;
}

void move_file(const std::string& from, const std::string& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_to_write_cache(to, errno);
}

void fail_to_write_cache(const std::string& path, int error_number) {
  const bool full = error_number == ENOSPC || error_number == EDQUOT;
  fail(ErrorKind::unavailable, "cannot write {}: {}; {}set HF_HOME to another place", path,
       std::generic_category().message(error_number), full ? "free some space or " : "");
}

}  // namespace treadle
