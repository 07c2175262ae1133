#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace treadle {

/// Tasks from other threads for the I/O thread, which takes them in batches. Senders wait while it is full,
/// so an engine that makes tokens faster than they can be sent slows down instead of filling the memory.
class Inbox {
 public:
  /// True if this is the first task of a batch, for which the reader must be woken.
  bool add(std::function<void()> task) {
    std::unique_lock lock(mutex_);
    emptied_.wait(lock, [this] { return tasks_.size() < kCapacity; });
    tasks_.push_back(std::move(task));
    return tasks_.size() == 1;
  }

  std::vector<std::function<void()>> take() {
    const std::lock_guard lock(mutex_);
    emptied_.notify_all();
    return std::exchange(tasks_, {});
  }

 private:
  static constexpr size_t kCapacity = 2048;

  std::mutex mutex_;
  std::condition_variable emptied_;
  std::vector<std::function<void()>> tasks_;
};

}  // namespace treadle
