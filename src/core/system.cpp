#include "core/system.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <set>
#include <sstream>
#include <vector>

#include "core/file.h"
#include "treadle/error.h"

namespace treadle {
namespace {

/// Empty when the kernel does not offer the file.
std::string read_kernel_file(const std::string& path) {
  try {
    return read_file(path);
  } catch (const Error&) {
    return {};
  }
}

/// The rest of the line after the first `label`.
std::string text_after(const std::string& text, std::string_view label) {
  const size_t found = text.find(label);
  if (found == std::string::npos) return {};
  const size_t begin = found + label.size();
  return text.substr(begin, text.find('\n', begin) - begin);
}

/// Nothing for "max", -1 and an empty text, which all mean that there is no limit.
std::optional<double> leading_number(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return end == text.c_str() || value < 0 ? std::nullopt : std::optional(value);
}

/// From a line of version 1 such as "4:cpu,cpuacct:/a/b", where controllers may share a hierarchy.
std::string cgroup_path(const std::string& membership, std::string_view controller) {
  std::istringstream lines(membership);
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    if (fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos)
      return path;
  }
  return {};
}

/// This process's cgroup and its ancestors, in versions 2 and 1. A limit on any of them binds.
std::vector<std::string> cgroup_folders(const std::string& root, std::string_view controller) {
  const std::string membership = read_kernel_file(root + "/proc/self/cgroup");
  std::vector<std::string> folders;
  const auto add_chain = [&](const std::string& top, std::string path) {
    for (; path.size() > 1 && path[0] == '/'; path.resize(path.rfind('/'))) folders.push_back(top + path);
    folders.push_back(top);
  };
  add_chain(root + "/sys/fs/cgroup", cgroup_path(membership, ""));
  add_chain(fmt::format("{}/sys/fs/cgroup/{}", root, controller), cgroup_path(membership, controller));
  return folders;
}

std::optional<double> cpu_quota(const std::string& folder) {
  const std::string both = read_kernel_file(folder + "/cpu.max");
  const auto quota = leading_number(both.empty() ? read_kernel_file(folder + "/cpu.cfs_quota_us") : both);
  const auto period =
      leading_number(both.empty() ? read_kernel_file(folder + "/cpu.cfs_period_us") : text_after(both, " "));
  return quota && period && *period > 0 ? std::optional(*quota / *period) : std::nullopt;
}

std::optional<double> memory_left(const std::string& folder) {
  const bool version2 = path_exists(folder + "/memory.max");
  const auto limit =
      leading_number(read_kernel_file(folder + (version2 ? "/memory.max" : "/memory.limit_in_bytes")));
  if (!limit) return std::nullopt;
  // Cached files count as usage but give way, so only anonymous memory is subtracted.
  const std::string statistics = "\n" + read_kernel_file(folder + "/memory.stat");
  const double used =
      leading_number(text_after(statistics, version2 ? "\nanon " : "\ntotal_rss ")).value_or(0);
  return std::max(0.0, *limit - used);
}

int physical_cores_in_affinity(const std::string& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string siblings = read_kernel_file(
        fmt::format("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  // On a very small machine a core's second thread still helps, since one cannot fill the memory bus.
  return std::max(static_cast<int>(cores.size()), std::min(CPU_COUNT(&allowed), 4));
}

}  // namespace

int usable_cores(const std::string& root) {
  double cores = physical_cores_in_affinity(root);
  for (const std::string& folder : cgroup_folders(root, "cpu"))
    cores = std::min(cores, cpu_quota(folder).value_or(cores));
  return std::max(1, static_cast<int>(std::floor(cores + 0.25)));
}

size_t available_memory(const std::string& root) {
  const auto kilobytes =
      leading_number(text_after(read_kernel_file(root + "/proc/meminfo"), "MemAvailable:"));
  double bytes =
      kilobytes ? *kilobytes * 1024 : static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for (const std::string& folder : cgroup_folders(root, "memory"))
    bytes = std::min(bytes, memory_left(folder).value_or(bytes));
  rlimit address_space{};
  if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY) {
    const double mapped =
        leading_number(text_after(read_kernel_file("/proc/self/status"), "VmSize:")).value_or(0);
    bytes = std::min(bytes, std::max(0.0, static_cast<double>(address_space.rlim_cur) - mapped * 1024));
  }
  return static_cast<size_t>(bytes);
}

size_t peak_resident_memory() {
  // getrusage is only the fallback, because its figure includes what the parent held before exec.
  if (const auto kilobytes = leading_number(text_after(read_kernel_file("/proc/self/status"), "VmHWM:"))) {
    return static_cast<size_t>(*kilobytes) * 1024;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss) * 1024;
}

void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string processor_name() {
  const std::string name = text_after(text_after(read_kernel_file("/proc/cpuinfo"), "model name"), ": ");
  return name.empty() ? "CPU" : name;
}

std::string format_bytes(size_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (value >= 1e9) return fmt::format("{:.2f} GB", value / 1e9);
  if (value >= 1e6) return fmt::format("{:.1f} MB", value / 1e6);
  if (value >= 1e3) return fmt::format("{:.1f} kB", value / 1e3);
  return fmt::format("{} bytes", bytes);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace treadle
