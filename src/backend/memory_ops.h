#pragma once

#include <cstddef>
#include <string_view>

namespace treadle {

/// A device's memory as a whole.
class MemoryOps {
 public:
  static constexpr std::string_view kName = "memory";

  virtual ~MemoryOps() = default;
  virtual size_t total_bytes() const = 0;
  /// Keeps the oldest allocations out of swap, now and later. If the system refuses, it throws and changes
  /// nothing. Memory that is never swapped needs no locks.
  virtual void lock_up_to(size_t /*bytes*/) {}
  /// From any thread.
  virtual size_t locked_bytes() const { return 0; }
};

}  // namespace treadle
