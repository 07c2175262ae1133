#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernel_set.h"
#include "core/thread_pool.h"

namespace treadle::cpu {

/// Fewer values than this are quicker to go through than to hand to other threads.
constexpr int kParallelValues = 8192;

/// Memory for the length of one op. It only grows, so a steady state allocates nothing.
class Scratch {
 public:
  explicit Scratch(Backend& backend) : backend_(backend) {}

  std::byte* operator()(size_t bytes) {
    if (bytes > buffer_.bytes()) {
      buffer_ = {};
      buffer_ = backend_.allocate(bytes + bytes / 4);
    }
    return buffer_.as<std::byte>();
  }

 private:
  Backend& backend_;
  Buffer buffer_;
};

/// The floats that a row of scratch takes, so that no two rows share a cache line.
inline int padded_columns(int columns) {
  return round_up<int>(columns, kCacheLine / sizeof(float));
}

/// What every op works with.
struct Context {
  Context(Backend& backend, ThreadPool& threads, const KernelSet& kernel_set)
      : pool(threads), kernels(kernel_set), scratch(backend) {}

  /// Calls `task(index)` for each index below `count`, in runs that are worth a thread's while.
  template <typename Task>
  void share(int count, int values_each, const Task& task) const {
    const int run = divide_up(kParallelValues, values_each);
    pool.run(divide_up(count, run), [&](int index, int) {
      for (int i = index * run; i < std::min(count, (index + 1) * run); ++i) task(i);
    });
  }

  ThreadPool& pool;
  const KernelSet kernels;
  Scratch scratch;
};

}  // namespace treadle::cpu
