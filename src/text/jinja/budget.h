#pragma once

#include <chrono>
#include <cstdint>

namespace treadle::jinja {

/// Stops a rendering that runs away. It belongs to the thread and the stack on which it is made.
class Budget {
 public:
  /// Counts the thread's processor time, so that a busy machine does not fail a sound template.
  explicit Budget(std::chrono::milliseconds time_limit);

  void check_time();
  void check_stack() const;

 private:
  std::chrono::milliseconds time_limit_;
  std::chrono::nanoseconds start_;
  std::chrono::steady_clock::time_point earliest_end_;
  uintptr_t stack_base_;
};

}  // namespace treadle::jinja
