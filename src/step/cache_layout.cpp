#include "step/cache_layout.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace treadle {

KvSlot CacheLayout::add_attention(const KvShape& shape, int window) {
  auto group = std::ranges::find(groups_, window, &CacheGroup::window);
  if (group == groups_.end()) group = groups_.insert(group, {window});
  const KvSlot slot{static_cast<int>(group - groups_.begin()), group->page_bytes};
  group->page_bytes += backend_->page_bytes(shape);
  return slot;
}

bool CacheLayout::needs_resume_points() const {
  return std::ranges::any_of(groups_, [](const CacheGroup& group) { return group.window > 0; });
}

size_t CacheLayout::bytes_for(int tokens, int step_rows) const {
  size_t bytes = 0;
  for (const CacheGroup& group : groups_) {
    int pages = divide_up(tokens, kPageTokens);
    // A window rarely starts where a page does, hence the extra one.
    if (group.window > 0) pages = std::min(pages, divide_up(group.window + step_rows, kPageTokens) + 1);
    bytes += pages * group.page_bytes;
  }
  return bytes;
}

}  // namespace treadle
