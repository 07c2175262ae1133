#include "text/jinja/budget.h"

#include <ctime>

#include "core/error.h"

namespace treadle::jinja {
namespace {

constexpr uintptr_t kMaxStackBytes = uintptr_t{1} << 20;

std::chrono::nanoseconds thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

uintptr_t stack_position() {
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
}

}  // namespace

Budget::Budget(std::chrono::milliseconds time_limit)
    : time_limit_(time_limit),
      start_(thread_time()),
      earliest_end_(std::chrono::steady_clock::now() + time_limit),
      stack_base_(stack_position()) {}

void Budget::check_time() {
  // The thread's clock costs a system call, and cannot have run out before the wall clock has.
  const auto now = std::chrono::steady_clock::now();
  if (now < earliest_end_) return;
  const std::chrono::nanoseconds left = time_limit_ - (thread_time() - start_);
  if (left.count() <= 0) fail("rendering takes longer than {} ms", time_limit_.count());
  earliest_end_ = now + left;
}

void Budget::check_stack() const {
  if (stack_position() + kMaxStackBytes < stack_base_) fail("macros or loops recurse too deeply");
}

}  // namespace treadle::jinja
