#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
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

/// Runs its tasks on a pool's threads, in order and one at a time.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  explicit Strand(TaskPool& pool) : pool_(pool) {}

  void post(std::function<void()> task);

 private:
  void run_first();

  TaskPool& pool_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;  // The first is with the pool.
};

}  // namespace treadle
