#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace treadle {

/// Threads for work that would hold up the I/O thread. Tasks start in order, and must not throw.
class TaskPool {
 public:
  explicit TaskPool(int threads);
  /// Finishes the tasks that are left.
  ~TaskPool();

  void post(std::function<void()> task);

 private:
  /// Empty once the pool is closed and has nothing left.
  std::function<void()> take();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace treadle
