#pragma once

#include <cstdint>
#include <string>

namespace treadle {

/// Output that appears under its name whole or not at all. It is written under a temporary name beside the
/// target, which is removed unless `commit` is reached.
class StagedPath {
 public:
  /// The target must not exist yet. Throws at once if the disk has no room for `bytes`, having removed what
  /// killed processes left on their way to the same target.
  static StagedPath folder(const std::string& target, uint64_t bytes);
  /// The target is replaced if it exists.
  static StagedPath file(const std::string& target);

  StagedPath(const StagedPath&) = delete;
  StagedPath& operator=(const StagedPath&) = delete;
  ~StagedPath();

  const std::string& path() const { return path_; }
  void commit();

 private:
  StagedPath(std::string path, std::string target, int lock = -1)
      : path_(std::move(path)), target_(std::move(target)), lock_(lock) {}

  std::string path_;
  std::string target_;
  int lock_;  ///< A descriptor that marks a folder as being written.
};

}  // namespace treadle
