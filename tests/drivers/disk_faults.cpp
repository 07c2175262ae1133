// Preloaded into a program, this counts the calls that change files, and brings a fault at one of them.
// With KILL_AT_WRITE=N the Nth writes half of its bytes and then meets SIGKILL. With FULL_AT_WRITE=N it
// writes half, and later ones find the disk full. With COUNT_WRITES set, their number goes to standard error
// at the end.

#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

std::atomic<long> calls = 0;

long setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? 0 : std::strtol(value, nullptr, 10);
}

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

template <typename Write>
ssize_t write_or_fail(int descriptor, size_t bytes, const Write& write) {
  struct stat status {};
  if (descriptor <= 2 || fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return write(bytes);
  const long call = ++calls;
  const long kill_at = setting("KILL_AT_WRITE");
  const long full_at = setting("FULL_AT_WRITE");
  if (full_at > 0 && call > full_at) {
    errno = ENOSPC;
    return -1;
  }
  const ssize_t written = write(call == kill_at || call == full_at ? bytes / 2 : bytes);
  if (call == kill_at) std::raise(SIGKILL);
  return written;
}

int name_or_die(const char* function, const char* from, const char* to) {
  if (++calls == setting("KILL_AT_WRITE")) std::raise(SIGKILL);
  return original<int(const char*, const char*)>(function)(from, to);
}

__attribute__((destructor)) void report() {
  if (setting("COUNT_WRITES") != 0) std::fprintf(stderr, "%ld\n", calls.load());
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

ssize_t write(int descriptor, const void* data, size_t bytes) {
  return write_or_fail(descriptor, bytes, [&](size_t part) {
    return original<decltype(write)>("write")(descriptor, data, part);
  });
}

ssize_t pwrite(int descriptor, const void* data, size_t bytes, off_t offset) {
  return write_or_fail(descriptor, bytes, [&](size_t part) {
    return original<decltype(pwrite)>("pwrite")(descriptor, data, part, offset);
  });
}

int rename(const char* from, const char* to) noexcept {
  return name_or_die("rename", from, to);
}

int symlink(const char* from, const char* to) noexcept {
  return name_or_die("symlink", from, to);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
