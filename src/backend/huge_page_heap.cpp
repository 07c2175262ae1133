#include "backend/huge_page_heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.h"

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
  munmap(whole_begin, whole_end - whole_begin);
  if (begin < whole_begin) gaps_.emplace(begin, whole_begin - begin);
  if (whole_end < end) gaps_.emplace(whole_end, end - whole_end);
}

}  // namespace treadle
