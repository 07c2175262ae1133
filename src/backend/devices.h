#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace treadle {

struct BackendOptions {
  int threads = 0;  ///< 0 for every usable core.
  /// Chooses kernels below the best that the hardware has, so that one machine can test them all.
  /// One of `kernel_sets(device)`; empty for the best.
  std::string kernels;
  /// On CUDA, gives each row the same bits whatever else is in the batch. Always so on the CPU.
  bool deterministic = false;
};

/// `device` is "reference", "cpu", "cuda", or "auto" for CUDA where it works and the CPU elsewhere.
std::unique_ptr<Backend> open_backend(const std::string& device, BackendOptions options = {});

/// The kernel sets that can run here, the best last. Empty when the device is absent.
std::vector<std::string> kernel_sets(const std::string& device);

/// Why CUDA cannot be used, or nothing when it can.
std::string cuda_obstacle();

/// What the CUDA module exports, through `extern "C" const CudaModule* treadle_cuda_module()`.
struct CudaModule {
  /// Throws an error that says why when there is no usable GPU.
  std::vector<std::string> (*kernel_sets)();
  std::unique_ptr<Backend> (*open)(const BackendOptions& options);
};

}  // namespace treadle
