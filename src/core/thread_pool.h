#pragma once

#include <memory>

#include "core/function_ref.h"

namespace treadle {

/// Persistent threads that spin briefly between jobs and sleep when idle.
class ThreadPool {
 public:
  /// `threads` counts the caller, who works too.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const;

  /// Calls `task(index, thread)` for each index below `count`, and returns when all are done. Each thread
  /// starts on its own run of neighbouring tasks, which lets it read memory as one stream, and then helps the
  /// others, so a thread that loses its core holds up one task only. After an exception the
  /// remaining tasks are skipped and the first one is rethrown. One caller at a time, and no nesting.
  void run(int count, FunctionRef<void(int index, int thread)> task);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
