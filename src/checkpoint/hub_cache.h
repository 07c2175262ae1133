#pragma once

#include <optional>
#include <string>

#include "checkpoint/hub_files.h"

namespace treadle {

/// One model's folder in the cache, laid out as huggingface_hub does it:
///   blobs/<hash>               contents
///   snapshots/<commit>/<name>  links to blobs
///   refs/main                  a commit
///   trees/<commit>*.json       the files that a commit has
class HubCache {
 public:
  HubCache(const std::string& root, const std::string& id);

  /// Of all models under `root`, in order.
  static std::vector<std::string> ids_in(const std::string& root);

  /// Empty when there is none.
  std::string main_commit() const;
  void set_main_commit(const std::string& commit) const;

  std::optional<HubFiles> listing(const std::string& commit) const;
  void save_listing(const std::string& commit, const HubFiles& files) const;

  std::string snapshot(const std::string& commit) const { return folder_ + "/snapshots/" + commit; }
  std::string blob(const HubFile& file) const { return folder_ + "/blobs/" + file.hash; }
  std::string partial_blob(const HubFile& file) const { return blob(file) + ".incomplete"; }
  std::string lock(const HubFile& file) const { return locks_ + "/" + file.hash + ".lock"; }

  bool has_blob(const HubFile& file) const;
  bool holds(const std::string& commit, const HubFile& file) const;

  /// Makes the folders, and fails if the disk cannot take what is missing of `files`.
  void make_room(const std::string& commit, const HubFiles& files) const;
  /// Puts a file whose blob is there into a snapshot.
  void link(const std::string& commit, const HubFile& file) const;

  uint64_t bytes() const;
  bool is_downloading() const;
  void remove() const;

 private:
  std::string folder_;
  std::string locks_;
};

/// 0 for a file that is not there.
uint64_t size_on_disk(const std::string& path);
/// Renames in one step, replacing what is there.
void move_file(const std::string& from, const std::string& to);
[[noreturn]] void fail_to_write_cache(const std::string& path, int error_number);

}  // namespace treadle
