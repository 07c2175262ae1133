#pragma once

#include <mutex>

#include "backend/cuda/runtime.h"
#include "backend/readback.h"

namespace treadle::cuda {

/// Copies to pinned memory, which is kept for later copies, since freeing it would wait for the GPU.
class Readbacks {
 public:
  explicit Readbacks(cudaStream_t stream) : stream_(stream) {}

  std::unique_ptr<Readback> start(const void* source, size_t bytes);
  /// For a readback from `start`: the event of its arrival, and where its bytes will then be.
  static std::pair<cudaEvent_t, std::span<const std::byte>> arrival_of(const Readback& readback);

 private:
  struct Slot {
    PinnedMemory memory;
    size_t capacity = 0;
    Event copied;
  };
  class Copy;

  Slot take_slot(size_t bytes);

  cudaStream_t stream_;
  std::mutex mutex_;  ///< A copy may be dropped on any thread.
  std::vector<Slot> idle_;
};

}  // namespace treadle::cuda
