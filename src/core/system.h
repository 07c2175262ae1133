#pragma once

#include <cstddef>
#include <string>

namespace treadle {

/// The physical cores that this process may keep busy, given its affinity and its cgroup's quota. `root` is
/// the folder that holds `proc` and `sys`.
int usable_cores(const std::string& root = "");

/// Memory that this process could still take without swapping, given its cgroup's limit.
size_t available_memory(const std::string& root = "");

/// The most memory that this process has had resident.
size_t peak_resident_memory();

/// As far as the hard limit allows. The usual soft limit of 1,024 is too low for a socket per stream.
void raise_open_file_limit();

std::string processor_name();

/// "1.25 GB", in powers of ten.
std::string format_bytes(size_t bytes);

/// Seconds on a clock that never jumps.
double seconds_now();

}  // namespace treadle
