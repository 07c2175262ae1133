#include "engine/kv_cache.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "treadle/error.h"

namespace treadle {

size_t SequenceCache::bytes() const {
  size_t total = 0;
  for (const std::vector<PageLease>& group : leases_) {
    for (const PageLease& lease : group) total += lease.page() ? lease.page()->bytes() : 0;
  }
  return total;
}

void SequenceCache::set_page(size_t group, size_t index, std::shared_ptr<Page> page) {
  if (group >= leases_.size()) {
    leases_.resize(group + 1);
    tables_.resize(group + 1);
  }
  if (index >= leases_[group].size()) {
    leases_[group].resize(index + 1);
    tables_[group].resize(index + 1);
  }
  tables_[group][index] = page ? page->data() : nullptr;
  leases_[group][index] = PageLease(std::move(page));
}

int KvCache::resume(SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens) {
  const PrefixTree::Match match = tree_.match(key, tokens);
  if (match.length <= sequence.length_) return match.shared;
  sequence = {};
  for (size_t index = 0; index < match.blocks.size(); ++index) {
    for (size_t group = 0; group < layout_.groups().size(); ++group) {
      sequence.set_page(group, index, match.blocks[index].parts[group].page);
    }
  }
  sequence.length_ = match.length;
  sequence.borrowed_tail_ = match.length % kPageTokens != 0;
  return match.shared;
}

bool KvCache::reserve(SequenceCache& sequence, int rows) {
  const std::vector<CacheGroup>& groups = layout_.groups();
  const size_t needed = divide_up(sequence.length_ + rows, kPageTokens);
  for (size_t group = 0; group < groups.size(); ++group) {
    const size_t held = group < sequence.leases_.size() ? sequence.leases_[group].size() : 0;
    const size_t tail = sequence.length_ / kPageTokens;
    for (size_t index = sequence.borrowed_tail_ ? tail : held; index < needed; ++index) {
      std::shared_ptr<Page> page = new_page(groups[group].page_bytes);
      if (!page) return false;
      if (index == tail && index < held)
        backend_.copy(page->data(), sequence.tables_[group][index], page->bytes());
      sequence.set_page(group, index, std::move(page));
    }
  }
  if (std::exchange(sequence.borrowed_tail_, false)) trim();
  return true;
}

void KvCache::commit(SequenceCache& sequence, int rows) {
  const int before = std::exchange(sequence.length_, sequence.length_ + rows);
  for (size_t group = 0; group < layout_.groups().size(); ++group) {
    const CacheGroup& shape = layout_.groups()[group];
    for (int index = first_needed_page(shape, before); index < first_needed_page(shape, sequence.length_);
         ++index) {
      sequence.set_page(group, index, nullptr);
    }
  }
  trim();
}

void KvCache::publish(const SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens,
                      bool resume_point) {
  std::vector<CacheBlock> blocks(divide_up(sequence.length_, kPageTokens));
  for (size_t index = 0; index < blocks.size(); ++index) {
    const int first = static_cast<int>(index) * kPageTokens;
    const int count = std::min(kPageTokens, sequence.length_ - first);
    blocks[index].tokens.assign(tokens.begin() + first, tokens.begin() + first + count);
    for (size_t group = 0; group < layout_.groups().size(); ++group) {
      const auto& page = sequence.leases_[group][index].page();
      const bool offered = page && (resume_point || layout_.groups()[group].window == 0);
      blocks[index].parts.push_back(offered ? CacheBlock::Part{page, count} : CacheBlock::Part{});
    }
  }
  tree_.insert(key, blocks);
}

void KvCache::release(SequenceCache& sequence) {
  sequence = {};
  trim();
}

size_t KvCache::capacity() const {
  const size_t others = std::max(limits_.fixed, backend_.allocated_bytes() - usage_.total);
  return limits_.total > others ? limits_.total - others : 0;
}

void KvCache::set_limits(const MemoryLimits& limits) {
  limits_ = limits;
  trim();
}

std::shared_ptr<Page> KvCache::new_page(size_t bytes) {
  if (usage_.active + bytes > capacity()) return nullptr;
  do {
    if (usage_.total + bytes > capacity()) continue;
    try {
      return std::make_shared<Page>(backend_.allocate(bytes), usage_);
    } catch (const Error& error) {
      // Another program may have taken memory that the budget counted on.
      if (error.kind() != ErrorKind::out_of_memory) throw;
    }
  } while (evict());
  return nullptr;
}

bool KvCache::evict() {
  if (usage_.cached() == 0 || !tree_.evict()) return false;
  ++evictions_;
  return true;
}

void KvCache::trim() {
  while ((usage_.cached() > limits_.cached || usage_.total > capacity()) && evict()) {
  }
}

}  // namespace treadle
