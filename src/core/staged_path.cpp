#include "core/staged_path.h"

#include <filesystem>
#include <random>

#include "core/error.h"
#include "core/file.h"
#include "core/system.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

std::string temporary_name(const std::string& target) {
  return fmt::format("{}.partial-{:08x}", target, std::random_device{}());
}

}  // namespace

StagedPath StagedPath::folder(const std::string& target, uint64_t bytes) {
  const std::string name = target.substr(0, target.find_last_not_of('/') + 1);
  if (name.empty()) fail("'{}' cannot be the name of a new folder", target);
  std::error_code error;
  if (fs::exists(fs::symlink_status(name, error)))
    fail("{} exists already; remove it or choose another path", name);
  const std::string path = temporary_name(name);
  fs::create_directories(path, error);
  if (error) fail(ErrorKind::unavailable, "cannot create {}: {}", name, error.message());
  if (const uint64_t free = fs::space(path, error).available; !error && free < bytes) {
    fs::remove(path, error);
    fail(ErrorKind::unavailable,
         "no space for {}: it needs {}, and the disk has {} free; make room or choose another path", name,
         format_bytes(bytes), format_bytes(free));
  }
  return {path, name};
}

StagedPath StagedPath::file(const std::string& target) {
  if (is_directory(target)) fail("{} is a folder; give the name of a file", target);
  return {temporary_name(target), target};
}

StagedPath::~StagedPath() {
  std::error_code ignored;
  if (!path_.empty()) fs::remove_all(path_, ignored);
}

void StagedPath::commit() {
  std::error_code error;
  fs::rename(path_, target_, error);
  if (error) fail(ErrorKind::unavailable, "cannot create {}: {}", target_, error.message());
  path_.clear();
}

}  // namespace treadle
