#include "core/thread_pool.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <vector>

#include "core/arithmetic.h"

namespace treadle {
namespace {

// Longer than the gap between two ops or two steps, and short enough to cost an idle server nothing.
constexpr std::chrono::microseconds kSpinTime{300};

// After this the thread that is awaited may be waiting for the same core.
constexpr std::chrono::microseconds kSelfishTime{20};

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
  const auto start = std::chrono::steady_clock::now();
  for (std::chrono::nanoseconds waited{0}; waited < kSpinTime;
       waited = std::chrono::steady_clock::now() - start) {
    if (waited > kSelfishTime) std::this_thread::yield();
    for (int i = 0; i < 32; ++i) {
      if (done()) return true;
      relax();
    }
  }
  return false;
}

}  // namespace

struct ThreadPool::State {
  /// The unclaimed tasks that were dealt to one thread. It takes them from the front, and others from the
  /// back.
  struct alignas(64) Hand {
    struct alignas(8) Range {
      int begin;
      int end;
    };
    std::atomic<Range> range{};

    bool empty() const {
      const Range now = range.load();
      return now.begin == now.end;
    }

    /// Negative when there is none.
    int claim(bool from_front) {
      for (Range now = range.load(); now.begin < now.end;) {
        const Range rest = from_front ? Range{now.begin + 1, now.end} : Range{now.begin, now.end - 1};
        if (range.compare_exchange_weak(now, rest)) return from_front ? now.begin : rest.end;
      }
      return -1;
    }
  };

  explicit State(int threads) : hands(threads) {}

  // The job is read only after a claim, and cannot end before the claimed task is reported, so a late thread
  // can never see a half-written one.
  std::vector<Hand> hands;
  const FunctionRef<void(int, int)>* task = nullptr;
  alignas(64) std::atomic<int> unfinished{0};
  alignas(64) std::atomic<int> sleepers{0};
  std::atomic<int> alarm{0};
  alignas(64) std::atomic<bool> stopping{false};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  std::vector<std::thread> workers;

  void play(Hand& hand, int thread) {
    int done = 0;
    for (int index = 0; (index = hand.claim(&hand == &hands[thread])) >= 0; ++done) {
      try {
        if (!failed.load(std::memory_order_relaxed)) (*task)(index, thread);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
    if (done > 0 && unfinished.fetch_sub(done) == done) unfinished.notify_one();
  }

  void work(int thread) {
    for (size_t i = 0; i < hands.size(); ++i) {
      play(hands[(thread + i) % hands.size()], thread);
      if (unfinished.load(std::memory_order_relaxed) == 0) return;
    }
  }

  void serve(int thread) {
    const auto wanted = [&] { return !hands[thread].empty() || stopping.load(); };
    while (!stopping.load()) {
      work(thread);
      if (spin_until(wanted)) continue;
      const int seen = alarm.load();
      ++sleepers;
      if (!wanted()) alarm.wait(seen);
      --sleepers;
    }
  }

  void deal(int count) {
    const auto threads = static_cast<int64_t>(hands.size());
    const auto start = [&](int64_t thread) { return static_cast<int>(divide_up(count * thread, threads)); };
    unfinished.store(count, std::memory_order_relaxed);
    for (int thread = 0; thread < threads; ++thread) {
      hands[thread].range.store({start(thread), start(thread + 1)}, std::memory_order_release);
    }
    // A write, so that it is ordered with a thread that is just falling asleep.
    if (sleepers.fetch_add(0) > 0) wake();
  }

  void wake() {
    ++alarm;
    alarm.notify_all();
  }
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>(threads)) {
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
  state.deal(count);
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
