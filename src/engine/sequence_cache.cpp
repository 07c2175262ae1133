#include "engine/sequence_cache.h"

namespace treadle {

size_t SequenceCache::bytes() const {
  const auto bytes_of = [](const PageLease& lease) { return lease.page() ? lease.page()->bytes() : 0; };
  size_t total = borrowed_state_ ? 0 : bytes_of(state_);
  for (const std::vector<PageLease>& group : leases_) {
    for (const PageLease& lease : std::span(group).first(group.size() - (borrowed_tail_ ? 1 : 0)))
      total += bytes_of(lease);
  }
  return total;
}

void SequenceCache::adopt(std::span<const CacheBlock> blocks) {
  *this = {};
  for (size_t index = 0; index < blocks.size(); ++index) {
    const CacheBlock& block = blocks[index];
    for (size_t group = 0; group < block.parts.size(); ++group)
      set_page(group, index, block.parts[group].page);
    if (!block.snapshots.empty()) state_ = PageLease(block.snapshots.begin()->second);
    length_ += static_cast<int>(block.tokens.size());
  }
  borrowed_tail_ = length_ % kPageTokens != 0;
  borrowed_state_ = state() != nullptr;
}

void SequenceCache::set_page(size_t group, size_t index, const std::shared_ptr<Page>& page) {
  if (group >= leases_.size()) {
    leases_.resize(group + 1);
    tables_.resize(group + 1);
  }
  if (index >= leases_[group].size()) {
    leases_[group].resize(index + 1);
    tables_[group].resize(index + 1);
  }
  leases_[group][index] = PageLease(page);
  tables_[group][index] = page ? leases_[group][index].page()->data() : nullptr;
}

}  // namespace treadle
