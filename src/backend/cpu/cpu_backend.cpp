#include "backend/cpu/cpu_backend.h"

#include "backend/reference/reference_backend.h"

namespace treadle {

std::vector<std::string> cpu_kernel_sets() {
  return {"plain"};
}

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options) {
  return open_reference_backend(options);
}

}  // namespace treadle
