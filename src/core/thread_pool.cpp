#include "core/thread_pool.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <vector>

namespace treadle {
namespace {

// Longer than the gap between two ops or two steps, and short enough to cost an idle server nothing.
constexpr std::chrono::microseconds kSpinTime{300};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <typename Condition>
bool spin_until(const Condition& done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

struct ThreadPool::State {
  // A task is claimed by lowering `unclaimed`. The job's fields are read only after a claim, and the job
  // cannot end before the claimed task does, so a late thread can never see a half-written job.
  alignas(64) std::atomic<int> unclaimed{0};
  const FunctionRef<void(int, int)>* task = nullptr;
  int count = 0;
  alignas(64) std::atomic<int> unfinished{0};
  alignas(64) std::atomic<int> sleepers{0};
  std::atomic<int> alarm{0};
  std::atomic<bool> stopping{false};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  std::vector<std::thread> workers;

  void work(int thread) {
    int left = unclaimed.load();
    while (left > 0) {
      if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
      try {
        if (!failed.load(std::memory_order_relaxed)) (*task)(count - left, thread);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
      if (unfinished.fetch_sub(1) == 1) unfinished.notify_one();
      left = unclaimed.load();
    }
  }

  void serve(int thread) {
    const auto wanted = [this] { return unclaimed.load() > 0 || stopping.load(); };
    while (!stopping.load()) {
      work(thread);
      if (spin_until(wanted)) continue;
      const int seen = alarm.load();
      ++sleepers;
      if (!wanted()) alarm.wait(seen);
      --sleepers;
    }
  }

  void wake() {
    ++alarm;
    alarm.notify_all();
  }
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  for (int thread = 1; thread < threads; ++thread) {
    state_->workers.emplace_back([state = state_.get(), thread] { state->serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  state_->stopping = true;
  state_->wake();
  for (std::thread& worker : state_->workers) worker.join();
}

int ThreadPool::size() const {
  return static_cast<int>(state_->workers.size()) + 1;
}

void ThreadPool::run(int count, FunctionRef<void(int, int)> task) {
  State& state = *state_;
  if (count <= 1 || state.workers.empty()) {
    for (int index = 0; index < count; ++index) task(index, 0);
    return;
  }
  state.task = &task;
  state.count = count;
  state.unfinished = count;
  state.unclaimed = count;
  if (state.sleepers.load() > 0) state.wake();
  state.work(0);
  if (!spin_until([&] { return state.unfinished.load() == 0; })) {
    while (const int left = state.unfinished.load()) state.unfinished.wait(left);
  }
  if (state.failed.load()) {
    state.failed = false;
    std::rethrow_exception(std::exchange(state.failure, nullptr));
  }
}

}  // namespace treadle
