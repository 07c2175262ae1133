#pragma once

#include <string>
#include <vector>

#include "treadle/export.h"

namespace treadle {

struct DeviceInfo {
  std::string name;                      ///< "cpu" or "cuda", as LoadOptions takes it.
  std::string obstacle;                  ///< Why it cannot be used; then the rest is empty.
  std::string description;               ///< The hardware and its best kernels.
  std::vector<std::string> kernel_sets;  ///< The best last.
  size_t total_bytes = 0;
  size_t free_bytes = 0;
};

/// `name` is "cpu", "cuda", or "auto" for the device that loading would choose.
TREADLE_API DeviceInfo device_info(const std::string& name = "auto");

/// The library's release, such as "0.1.0".
TREADLE_API const char* version();

}  // namespace treadle
