#pragma once

#include <cstddef>
#include <map>
#include <mutex>

namespace treadle {

/// Packs blocks side by side on huge pages, since most matrices are too small to fill one alone. A page goes
/// back to the system as soon as nothing on it is in use.
class HugePageHeap {
 public:
  /// Null when the memory is not there. The block is aligned as far as all sizes so far have been.
  void* take(size_t bytes);
  void give_back(void* data, size_t bytes) noexcept;

 private:
  std::mutex mutex_;
  std::map<std::byte*, size_t> gaps_;  // Mapped but unused.
};

}  // namespace treadle
