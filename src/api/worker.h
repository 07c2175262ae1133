#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "api/watchdog.h"
#include "engine/engine.h"
#include "treadle/info.h"

namespace treadle {

/// Tasks for an engine's thread. It is shared, so that a late cancellation finds it closed and not gone.
class Mailbox {
 public:
  using Task = std::function<void(Engine&)>;

  /// False once the mailbox is closed.
  bool post(Task task);
  /// Moves out the tasks, first waiting for one for so long, or else for ever. False once it is closed.
  bool take(std::vector<Task>& tasks, std::optional<double> seconds);
  void close();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Task> tasks_;
  bool closed_ = false;
};

/// The thread that steps an engine while it has work, runs other threads' tasks between steps, and sleeps
/// otherwise.
class Worker {
 public:
  Worker(Backend& backend, const LoadedNetwork& model, const EngineSettings& settings);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  /// Runs a task between two steps and waits for it, passing on what it throws.
  void call(FunctionRef<void(Engine&)> task);

  struct Snapshot {
    ModelStats stats;
    size_t cache_capacity = 0;
  };
  Snapshot snapshot() const;

 private:
  void run();
  /// Whatever `work` throws, the thread lives on.
  void attempt(FunctionRef<void()> work);
  void take_snapshot();

  Backend& backend_;
  Engine engine_;
  Watchdog watchdog_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  mutable std::mutex mutex_;
  Snapshot snapshot_;
  double step_start_ = 0;
  std::thread thread_;
};

}  // namespace treadle
