#include "core/staged_path.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "core/error.h"
#include "core/file.h"
#include "core/system.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = ".partial-";
constexpr size_t kDigits = 8;

std::string temporary_name(const std::string& target) {
  return fmt::format("{}{}{:0{}x}", target, kMark, std::random_device{}(), kDigits);
}

/// A descriptor that holds the folder's lock; -1 if a living process has it, or the file system has no locks.
int lock_folder(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || ::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  ::close(descriptor);
  return -1;
}

void remove_abandoned_folders(const std::string& target) {
  std::error_code ignored;
  const fs::path whole = fs::absolute(target, ignored);
  const std::string start = whole.filename().string() + std::string(kMark);
  for (const fs::directory_entry& sibling : fs::directory_iterator(whole.parent_path(), ignored)) {
    const std::string name = sibling.path().filename();
    const bool is_ours = name.starts_with(start) && name.size() == start.size() + kDigits &&
                         name.find_first_not_of("0123456789abcdef", start.size()) == std::string::npos;
    if (const int lock = is_ours ? lock_folder(sibling.path()) : -1; lock >= 0) {
      fs::remove_all(sibling.path(), ignored);
      ::close(lock);
    }
  }
}

}  // namespace

StagedPath StagedPath::folder(const std::string& target, uint64_t bytes) {
  const std::string name = target.substr(0, target.find_last_not_of('/') + 1);
  if (name.empty()) fail("'{}' cannot be the name of a new folder", target);
  std::error_code error;
  if (fs::exists(fs::symlink_status(name, error)))
    fail("{} exists already; remove it or choose another path", name);
  remove_abandoned_folders(name);
  const std::string path = temporary_name(name);
  fs::create_directories(path, error);
  if (error) fail(ErrorKind::unavailable, "cannot create {}: {}", name, error.message());
  if (const uint64_t free = fs::space(path, error).available; !error && free < bytes) {
    fs::remove(path, error);
    fail(ErrorKind::unavailable,
         "no space for {}: it needs {}, and the disk has {} free; make room or choose another path", name,
         format_bytes(bytes), format_bytes(free));
  }
  return {path, name, lock_folder(path)};
}

StagedPath StagedPath::file(const std::string& target) {
  if (is_directory(target)) fail("{} is a folder; give the name of a file", target);
  return {temporary_name(target), target};
}

StagedPath::~StagedPath() {
  std::error_code ignored;
  if (!path_.empty()) fs::remove_all(path_, ignored);
  if (lock_ >= 0) ::close(lock_);
}

void StagedPath::commit() {
  std::error_code error;
  fs::rename(path_, target_, error);
  if (error) fail(ErrorKind::unavailable, "cannot create {}: {}", target_, error.message());
  path_.clear();
}

}  // namespace treadle
