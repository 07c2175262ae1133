#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/utf8.h"

namespace treadle {
namespace {

[[noreturn]] void fail_from_errno(std::string_view action, const std::string& path) {
  const int code = errno;
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  fail(full || code == EIO ? ErrorKind::unavailable : ErrorKind::invalid_input, "cannot {} {}: {}{}", action,
       path, std::generic_category().message(code), full ? "; free some space or choose another disk" : "");
}

std::string utf16_to_utf8(std::string_view bytes, bool big_endian, std::string_view source) {
  if (bytes.size() % 2 != 0) fail("{} is cut off in the middle of a UTF-16 character", source);
  const auto unit_at = [&](size_t at) -> char32_t {
    if (at >= bytes.size()) return 0;
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code_point = unit_at(at);
    if (is_surrogate(code_point)) {
      at += 2;
      code_point = join_surrogates(code_point, unit_at(at));
      if (code_point == 0) fail("{} is not valid UTF-16; save it as UTF-8", source);
    }
    append_utf8(text, code_point);
  }
  return text;
}

}  // namespace

File File::open(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_from_errno("open", path);
  return {descriptor, path};
}

File File::create(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_from_errno("create", path);
  return {descriptor, path};
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

uint64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_from_errno("examine", path_);
  return status.st_size;
}

void File::read_at(uint64_t offset, void* target, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(target) + done, bytes - done,
                                  static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_from_errno("read", path_);
    if (count == 0) fail("{} is cut off before byte {}; download or copy it again", path_, offset + bytes);
    done += count;
  }
}

std::string File::read_all() const {
  std::string contents(std::max<size_t>(size() + 1, 4096), '\0');
  for (size_t done = 0;;) {
    if (done == contents.size()) contents.resize(done * 2);
    const ssize_t count = ::read(descriptor_, contents.data() + done, contents.size() - done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_from_errno("read", path_);
    if (count == 0) {
      contents.resize(done);
      return contents;
    }
    done += count;
  }
}

void File::write_at(uint64_t offset, const void* source, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::pwrite(descriptor_, static_cast<const char*>(source) + done, bytes - done,
                                   static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_from_errno("write", path_);
    done += count;
  }
}

void File::sync() const {
  if (::fsync(descriptor_) != 0) fail_from_errno("write", path_);
}

bool path_exists(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

bool is_directory(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string read_file(const std::string& path) {
  return File::open(path).read_all();
}

void write_file(const std::string& path, std::string_view contents) {
  File::create(path).write_at(0, contents.data(), contents.size());
}

std::string decode_text(std::string_view bytes, std::string_view source) {
  if (bytes.starts_with("\xFF\xFE")) return utf16_to_utf8(bytes.substr(2), false, source);
  if (bytes.starts_with("\xFE\xFF")) return utf16_to_utf8(bytes.substr(2), true, source);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  // A zero byte is valid UTF-8, but in a text file it means UTF-16 without a BOM, or no text at all.
  const std::string_view valid = bytes.substr(0, std::min(valid_utf8_prefix(bytes), bytes.find('\0')));
  if (valid.size() != bytes.size()) {
    fail("{}: line {} is not UTF-8 text; save it as UTF-8", source,
         1 + std::count(valid.begin(), valid.end(), '\n'));
  }
  return std::string(bytes);
}

std::string read_text_file(const std::string& path) {
  return decode_text(read_file(path), path);
}

Json read_json_file(const std::string& path) {
  const std::string text = read_text_file(path);
  try {
    return Json::parse(text, path);
  } catch (const Error& error) {
    fail("{}; mend the file or fetch it again", error.what());
  }
}

}  // namespace treadle
