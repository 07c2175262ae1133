#include "checkpoint/hub_download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"

namespace treadle {
namespace {

constexpr int kChecksumAttempts = 2;

/// A file that is made if need be, and written at its end.
class GrowingFile {
 public:
  explicit GrowingFile(std::string path)
      : path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    check(descriptor_);
  }
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  ~GrowingFile() { ::close(descriptor_); }

  const std::string& path() const { return path_; }
  void clear() const { check(::ftruncate(descriptor_, 0)); }
  void sync() const { check(::fsync(descriptor_)); }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      check(count);
      bytes.remove_prefix(count);
    }
  }

  /// Holds the lock until the file is closed. Where a file system has no locks, the download goes without.
  void lock(std::string_view purpose) const {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    log_line("note", fmt::format("waiting for another download of {}", purpose));
    while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  }

 private:
  void check(ssize_t result) const {
    if (result < 0) fail_to_write_cache(path_, errno);
  }

  std::string path_;
  int descriptor_;
};

/// The hash by which the hub knows a file.
class Checksum {
 public:
  explicit Checksum(const HubFile& file) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    const bool git_blob = file.hash.size() == kSha1Digits;
    if (!context_ || EVP_DigestInit_ex(context_.get(), git_blob ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
      fail(ErrorKind::unavailable, "OpenSSL cannot compute the checksum");
    }
    if (git_blob) add(fmt::format("blob {}", file.size) + '\0');
  }

  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned length = 0;
    EVP_DigestFinal_ex(context_.get(), digest.data(), &length);
    std::string hex;
    for (unsigned at = 0; at < length; ++at) hex += fmt::format("{:02x}", digest[at]);
    return hex;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

/// A blob on its way, which starts with whatever an earlier run left.
class PartialBlob final : public BodySink {
 public:
  PartialBlob(const std::string& path, const HubFile& file, const OnDownloadProgress& on_progress)
      : file_(file), on_progress_(on_progress), output_(path), checksum_(file), size_(size_on_disk(path)) {
    const File earlier = File::open(path);
    std::string chunk;
    for (uint64_t at = 0; at < size_; at += chunk.size()) {
      chunk.resize(std::min<uint64_t>(size_ - at, 1 << 20));
      earlier.read_at(at, chunk.data(), chunk.size());
      checksum_.add(chunk);
    }
  }

  uint64_t size() const override { return size_; }

  void clear() override {
    if (size_ == 0) return;
    output_.clear();
    checksum_ = Checksum(file_);
    size_ = 0;
  }

  void append(std::string_view bytes) override {
    if (bytes.size() > file_.size - size_) {
      fail(ErrorKind::unavailable, "the hub sends more than the {} bytes that it lists", file_.size);
    }
    output_.append(bytes);
    checksum_.add(bytes);
    size_ += bytes.size();
    if (on_progress_ && size_ < file_.size) on_progress_({file_.name, size_, file_.size});
  }

  /// Moves a right blob to `target` and removes a wrong one.
  void finish(const std::string& target) {
    if (checksum_.finish() != file_.hash) {
      ::unlink(output_.path().c_str());
      return;
    }
    output_.sync();
    move_file(output_.path(), target);
    if (on_progress_) on_progress_({file_.name, size_, file_.size});
  }

 private:
  const HubFile& file_;
  const OnDownloadProgress& on_progress_;
  GrowingFile output_;
  Checksum checksum_;
  uint64_t size_;
};

}  // namespace

void download_file(HubClient& client, const HubCache& cache, const std::string& id, const std::string& commit,
                   const HubFile& file, const OnDownloadProgress& on_progress) {
  // The hash becomes a file name, so it must be nothing else.
  if (!is_hex(file.hash, kSha1Digits) && !is_hex(file.hash, kSha256Digits)) {
    fail("the hub lists no checksum; for a gated model accept its terms on its page and set HF_TOKEN");
  }
  const GrowingFile guard(cache.lock(file));
  guard.lock(file.name);
  if (cache.holds(commit, file)) return;

  const std::string path = fmt::format("/{}/resolve/{}/{}", id, commit, client.escape(file.name));
  for (int attempts = 0; !cache.has_blob(file); ++attempts) {
    if (attempts == kChecksumAttempts) {
      fail(ErrorKind::unavailable,
           "it arrived with a wrong checksum twice; check any proxy or mirror on the way");
    }
    PartialBlob blob(cache.partial_blob(file), file, on_progress);
    if (blob.size() < file.size) client.get(path, blob);
    blob.finish(cache.blob(file));
  }
  cache.link(commit, file);
}

}  // namespace treadle
