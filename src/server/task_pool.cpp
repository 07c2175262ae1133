#include "server/task_pool.h"

namespace treadle {

TaskPool::TaskPool(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (const std::function<void()> task = take()) task();
    });
  }
}

TaskPool::~TaskPool() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void TaskPool::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

std::function<void()> TaskPool::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
  if (tasks_.empty()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void Strand::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) pool_.post([self = shared_from_this()] { self->run_first(); });
}

void Strand::run_first() {
  std::unique_lock lock(mutex_);
  const std::function<void()> task = std::move(tasks_.front());
  lock.unlock();
  task();
  lock.lock();
  tasks_.pop_front();
  if (!tasks_.empty()) pool_.post([self = shared_from_this()] { self->run_first(); });
}

}  // namespace treadle
