#include "engine/kv_cache.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "treadle/error.h"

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
  sequence.borrowed_state_ = layout_.state_bytes() > 0;
  if (sequence.borrowed_state_) sequence.state_ = PageLease(match.blocks.back().snapshots.begin()->second);
  return match.shared;
}

bool KvCache::reserve(SequenceCache& sequence, int rows) {
  const bool borrowing = sequence.borrowed_tail_ || sequence.borrowed_state_;
  if (layout_.state_bytes() > 0 && (sequence.borrowed_state_ || sequence.state() == nullptr)) {
    std::shared_ptr<Page> state = new_page(layout_.state_bytes(), sequence.state());
    if (!state) return false;
    sequence.state_ = PageLease(std::move(state));
    sequence.borrowed_state_ = false;
  }
  const std::vector<CacheGroup>& groups = layout_.groups();
  const size_t needed = divide_up(sequence.length_ + rows, kPageTokens);
  for (size_t group = 0; group < groups.size(); ++group) {
    const size_t held = group < sequence.leases_.size() ? sequence.leases_[group].size() : 0;
    const size_t tail = sequence.length_ / kPageTokens;
    for (size_t index = sequence.borrowed_tail_ ? tail : held; index < needed; ++index) {
      const void* contents = index == tail && index < held ? sequence.tables_[group][index] : nullptr;
      std::shared_ptr<Page> page = new_page(groups[group].bytes_of_page(static_cast<int>(index)), contents);
      if (!page) return false;
      sequence.set_page(group, index, std::move(page));
    }
  }
  sequence.borrowed_tail_ = false;
  if (borrowing) trim();
  return true;
}

void KvCache::commit(SequenceCache& sequence, int rows) {
  const int before = std::exchange(sequence.length_, sequence.length_ + rows);
  for (size_t group = 0; group < layout_.groups().size(); ++group) {
    const CacheGroup& shape = layout_.groups()[group];
    for (int index = shape.window_start(before); index < shape.window_start(sequence.length_); ++index) {
      if (!shape.needs_page(index, sequence.length_)) sequence.set_page(group, index, nullptr);
    }
  }
  trim();
}

void KvCache::publish(const SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens,
                      Milestone milestone) {
  if (sequence.length_ == 0 || limits_.cached == 0) return;
  std::vector<CacheBlock> blocks(divide_up(sequence.length_, kPageTokens));
  for (size_t index = 0; index < blocks.size(); ++index) {
    const int first = static_cast<int>(index) * kPageTokens;
    const int count = std::min(kPageTokens, sequence.length_ - first);
    blocks[index].tokens.assign(tokens.begin() + first, tokens.begin() + first + count);
    for (size_t group = 0; group < layout_.groups().size(); ++group) {
      const auto& page = sequence.leases_[group][index].page();
      const bool offered = page && (milestone != Milestone::none || layout_.groups()[group].window == 0);
      blocks[index].parts.push_back(offered ? CacheBlock::Part{page, count} : CacheBlock::Part{});
    }
  }
  if (layout_.state_bytes() > 0 && milestone != Milestone::none) {
    // At its end a sequence can give its state away. A snapshot for which there is no room is just skipped.
    auto snapshot = milestone == Milestone::end ? sequence.state_.page()
                                                : new_page(layout_.state_bytes(), sequence.state());
    if (snapshot)
      blocks.back().snapshots[static_cast<int>(blocks.back().tokens.size())] = std::move(snapshot);
  }
  tree_.insert(key, blocks);
  trim();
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

std::shared_ptr<Page> KvCache::new_page(size_t bytes, const void* contents) {
  std::shared_ptr<Page> page = find_room(bytes);
  if (page && contents != nullptr) backend_.copy(page->data(), contents, bytes);
  return page;
}

std::shared_ptr<Page> KvCache::find_room(size_t bytes) {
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
