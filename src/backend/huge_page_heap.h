#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <vector>

namespace treadle {

/// Packs blocks side by side on huge pages, since most matrices are too small to fill one alone. A page goes
/// back to the system as soon as nothing on it is in use.
class HugePageHeap {
 public:
  /// Null when the memory is not there. The block is aligned as far as all sizes so far have been.
  void* take(size_t bytes);
  void give_back(void* data, size_t bytes) noexcept;

  /// As in MemoryOps, in whole pages.
  void lock_up_to(size_t bytes);
  size_t locked_bytes() const;

 private:
  /// False if the system refuses a page.
  bool adjust_locks() noexcept;
  void unmap(std::byte* begin, std::byte* end) noexcept;

  std::mutex mutex_;
  std::map<std::byte*, size_t> gaps_;     // Mapped but unused.
  std::vector<std::byte*> pages_;         // In use, the oldest first.
  std::atomic<size_t> locked_pages_ = 0;  // So many first ones.
  size_t most_locked_pages_ = 0;
};

}  // namespace treadle
