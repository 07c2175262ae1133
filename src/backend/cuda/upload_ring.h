#pragma once

#include <array>

#include "backend/cuda/runtime.h"

namespace treadle::cuda {

/// Pinned memory through which the host hands data to queued work without waiting for it.
class UploadRing {
 public:
  static constexpr size_t kMaxBytes = 1 << 20;

  explicit UploadRing(cudaStream_t stream);

  /// Room for at most kMaxBytes. The work that reads it must be queued before the next call.
  void* take(size_t bytes);
  void upload(void* target, const void* source, size_t bytes);

 private:
  static constexpr size_t kSections = 4;

  cudaStream_t stream_;
  PinnedMemory memory_;
  std::array<Event, kSections> read_;
  size_t section_ = 0;
  size_t used_ = 0;
};

}  // namespace treadle::cuda
