#include "backend/devices.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <filesystem>

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "core/log.h"
#include "core/system.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

/// The folder of the program or shared library that holds this code.
fs::path own_folder() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_library = object != nullptr && object->l_name[0] != '\0';
  std::error_code ignored;
  return fs::canonical(is_library ? object->l_name : "/proc/self/exe", ignored).parent_path();
}

/// As a build folder has it, or an installation as seen from its library or its program.
fs::path find_cuda_module() {
  const fs::path folder = own_folder();
  for (const char* place : {".", "treadle", TREADLE_MODULES_FROM_PROGRAM}) {
    std::error_code ignored;
    if (fs::path path = folder / place / "libtreadle_cuda.so"; fs::exists(path, ignored)) return path;
  }
  fail(ErrorKind::unavailable, "libtreadle_cuda.so is missing; build with -DTREADLE_CUDA=ON");
}

/// The module is never unloaded: the CUDA runtime does not survive that.
const CudaModule& cuda_module() {
  const fs::path path = find_cuda_module();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "treadle_cuda_module");
  if (entry == nullptr) fail(ErrorKind::unavailable, "the CUDA module does not load: {}", dlerror());
  return *reinterpret_cast<const CudaModule* (*)()>(entry)();
}

std::string best_device() {
  const std::string obstacle = cuda_obstacle();
  if (obstacle.empty()) return "cuda";
  std::error_code ignored;
  if (fs::exists("/dev/nvidiactl", ignored)) warn("using the CPU, not the GPU: {}", obstacle);
  return "cpu";
}

}  // namespace

std::string cuda_obstacle() {
  try {
    cuda_module().kernel_sets();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

std::vector<std::string> kernel_sets(const std::string& device) {
  if (device == "reference") return {"plain"};
  if (device == "cpu") return cpu_kernel_sets();
  if (device != "cuda") fail("unknown device '{}'; use auto, cpu, cuda or reference", device);
  return cuda_obstacle().empty() ? cuda_module().kernel_sets() : std::vector<std::string>{};
}

std::unique_ptr<Backend> open_backend(const std::string& device, BackendOptions options) {
  if (device == "auto") return open_backend(best_device(), std::move(options));
  const std::vector<std::string> sets = kernel_sets(device);
  if (sets.empty()) fail(ErrorKind::unavailable, "cannot use CUDA: {}; or use --device cpu", cuda_obstacle());
  if (options.kernels.empty()) options.kernels = sets.back();
  if (std::ranges::find(sets, options.kernels) == sets.end()) {
    fail("the {} kernels '{}' cannot run here; use one of: {}", device, options.kernels,
         fmt::to_string(fmt::join(sets, ", ")));
  }
  if (options.threads < 0 || options.threads > 1024)
    fail("threads must be from 0 (all cores) to 1024, not {}", options.threads);
  if (options.threads == 0) options.threads = usable_cores();
  if (device == "cuda") return cuda_module().open(options);
  return device == "cpu" ? open_cpu_backend(options) : open_reference_backend(options);
}

}  // namespace treadle
