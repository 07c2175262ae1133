#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

namespace treadle {

/// Carries events from the engine's thread to one that waits for them.
template <typename Item>
class EventQueue {
 public:
  void push(const Item& event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(event);
    arrived_.notify_one();
  }

  std::vector<Item> take() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [this] { return !events_.empty(); });
    return std::exchange(events_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<Item> events_;
};

}  // namespace treadle
