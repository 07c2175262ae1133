#include "backend/huge_page_heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
/// Untouched pages cost nothing, and each mapping may leave part of its last page unused.
constexpr size_t kLeastMapping = 32 * kHugePage;

std::byte* page_start(std::byte* address) {
  return address - reinterpret_cast<uintptr_t>(address) % kHugePage;
}

std::byte* map_huge_pages(size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* unaligned = static_cast<std::byte*>(mapping);
  std::byte* start = page_start(unaligned + kHugePage - 1);
  if (start > unaligned) munmap(unaligned, start - unaligned);
  munmap(start + bytes, unaligned + kHugePage - start);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);  // Where this is refused, ordinary pages serve.
#endif
  return start;
}

}  // namespace

void* HugePageHeap::take(size_t bytes) {
  const std::lock_guard lock(mutex_);
  auto gap = std::ranges::find_if(gaps_, [&](const auto& one) { return one.second >= bytes; });
  if (gap == gaps_.end()) {
    const size_t mapped = round_up(std::max(bytes, kLeastMapping), kHugePage);
    std::byte* start = map_huge_pages(mapped);
    if (start == nullptr) return nullptr;
    gap = gaps_.emplace(start, mapped).first;
  }
  const auto [start, size] = *gap;
  gaps_.erase(gap);
  if (size > bytes) gaps_.emplace(start + bytes, size - bytes);
  for (std::byte* page = page_start(start + kHugePage - 1); page < start + bytes; page += kHugePage) {
    const bool was_unused = page + kHugePage <= start + size;
    if (was_unused) pages_.push_back(page);
  }
  adjust_locks();  // Memory that cannot be locked still serves.
  return start;
}

void HugePageHeap::give_back(void* data, size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  auto* begin = static_cast<std::byte*>(data);
  std::byte* end = begin + bytes;
  auto next = gaps_.lower_bound(end);
  if (next != gaps_.end() && next->first == end) {
    end += next->second;
    next = gaps_.erase(next);
  }
  if (next != gaps_.begin()) {
    const auto previous = std::prev(next);
    if (previous->first + previous->second == begin) {
      begin = previous->first;
      gaps_.erase(previous);
    }
  }

  std::byte* whole_begin = page_start(begin + kHugePage - 1);
  std::byte* whole_end = page_start(end);
  if (whole_begin >= whole_end) {
    gaps_.emplace(begin, end - begin);
    return;
  }
  unmap(whole_begin, whole_end);
  if (begin < whole_begin) gaps_.emplace(begin, whole_begin - begin);
  if (whole_end < end) gaps_.emplace(whole_end, end - whole_end);
}

void HugePageHeap::lock_up_to(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const size_t previous = std::exchange(most_locked_pages_, bytes / kHugePage);
  if (adjust_locks()) return;
  const size_t granted = locked_bytes();
  most_locked_pages_ = previous;
  adjust_locks();
  fail(ErrorKind::unavailable, "the system lets the model lock only {} of memory; raise 'ulimit -l'",
       format_bytes(granted));
}

size_t HugePageHeap::locked_bytes() const {
  return locked_pages_ * kHugePage;
}

bool HugePageHeap::adjust_locks() noexcept {
  while (locked_pages_ > most_locked_pages_) munlock(pages_[--locked_pages_], kHugePage);
  for (; locked_pages_ < std::min(most_locked_pages_, pages_.size()); ++locked_pages_) {
    if (mlock(pages_[locked_pages_], kHugePage) != 0) return false;
  }
  return true;
}

void HugePageHeap::unmap(std::byte* begin, std::byte* end) noexcept {
  munmap(begin, end - begin);
  const auto is_gone = [&](const std::byte* page) { return page >= begin && page < end; };
  locked_pages_ -= std::ranges::count_if(std::span(pages_).first(locked_pages_), is_gone);
  std::erase_if(pages_, is_gone);
  adjust_locks();
}

}  // namespace treadle
