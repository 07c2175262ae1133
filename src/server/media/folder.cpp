#include "server/media/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "core/error.h"
#include "media/limits.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_path() {
  fail("the path leads to no readable file within --media-dir");
}

/// Goes down from a folder one name at a time, and follows no link.
class Descent {
 public:
  explicit Descent(const fs::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {}
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  void enter(const fs::path& name) {
    // Opening a pipe would otherwise wait for a writer.
    const int next =
        openat(descriptor_, name.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if (next < 0) refuse_path();
    close(std::exchange(descriptor_, next));
  }

  std::string read_file(const MediaLimits& limits) const {
    struct stat status {};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) refuse_path();
    check_media_bytes(status.st_size, limits);
    std::string bytes(status.st_size, '\0');
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count = read(descriptor_, &bytes[done], bytes.size() - done);
      if (count <= 0) fail("the file cannot be read to its end");
      done += count;
    }
    return bytes;
  }

 private:
  int descriptor_;
};

fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path result = fs::canonical(path, error);
  if (error) refuse_path();
  return result;
}

}  // namespace

std::string read_within(const std::string& folder, const std::string& path, const MediaLimits& limits) {
  if (path.find('\0') != std::string::npos) refuse_path();
  const fs::path root = resolved(folder);
  // Dots are removed first, so that going out and back in cannot test for a folder outside.
  const fs::path inside = resolved((root / path).lexically_normal()).lexically_relative(root);
  // This path has no links. If one has appeared since, the descent fails.
  Descent descent(root);
  for (const fs::path& name : inside) {
    if (name == "..") refuse_path();
    descent.enter(name);
  }
  return descent.read_file(limits);
}

}  // namespace treadle
