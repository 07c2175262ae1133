#include "treadle/device.h"

#include "backend/devices.h"
#include "backend/memory_ops.h"

namespace treadle {

DeviceInfo device_info(const std::string& name) {
  if (name == "cuda") {
    if (std::string obstacle = cuda_obstacle(); !obstacle.empty()) return {name, std::move(obstacle)};
  }
  const std::unique_ptr<Backend> backend = open_backend(name);
  return {.name = backend->name(),
          .description = backend->description(),
          .kernel_sets = kernel_sets(backend->name()),
          .total_bytes = backend->ops<MemoryOps>().total_bytes(),
          .free_bytes = backend->free_bytes()};
}

const char* version() {
  return TREADLE_VERSION;
}

}  // namespace treadle
