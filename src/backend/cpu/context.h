#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernel_set.h"
#include "core/thread_pool.h"

namespace treadle::cpu {

/// What every op works with.
class Context {
 public:
  Context(Backend& backend, ThreadPool& threads, const KernelSet& kernel_set)
      : pool(threads), kernels(kernel_set), backend_(backend) {}

  /// Memory for the length of one op. It only grows, so a steady state allocates nothing.
  std::byte* scratch(size_t bytes) {
    if (bytes > scratch_.bytes()) {
      scratch_ = {};
      scratch_ = backend_.allocate(bytes + bytes / 4);
    }
    return scratch_.as<std::byte>();
  }

  ThreadPool& pool;
  const KernelSet kernels;

 private:
  Backend& backend_;
  Buffer scratch_;
};

}  // namespace treadle::cpu
