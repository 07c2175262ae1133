#pragma once

#include <cstdint>
#include <limits>

#include "engine/prefix_tree.h"

namespace treadle {

constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

/// One sequence's pages and recurrent state.
class SequenceCache {
 public:
  /// Tokens whose keys and values are committed.
  int length() const { return length_; }
  std::span<const std::vector<void*>> page_tables() const { return tables_; }
  void* state() const { return state_.page() ? state_.page()->data() : nullptr; }
  /// What it holds and will go on using.
  size_t bytes() const;

 private:
  friend class KvCache;

  void set_page(size_t group, size_t index, std::shared_ptr<Page> page);

  int length_ = 0;
  bool borrowed_tail_ = false;  ///< The last, partly filled pages are another's: copy before writing.
  bool borrowed_state_ = false;
  PageLease state_;
  std::vector<std::vector<PageLease>> leases_;
  std::vector<std::vector<void*>> tables_;
};

/// Where layers slide or recur, others can go on only from a sequence's resume points and its end.
enum class Milestone : uint8_t { none, resume_point, end };

struct MemoryLimits {
  size_t total = kNoLimit;   ///< For weights, scratch and pages together.
  size_t cached = kNoLimit;  ///< For the pages that are kept only for reuse.
  size_t fixed = 0;          ///< Kept free of pages: the weights, and scratch that may not be taken yet.
};

/// All pages, those in use and those kept for reuse, under one byte budget.
class KvCache {
 public:
  KvCache(Backend& backend, const CacheLayout& layout, const MemoryLimits& limits)
      : backend_(backend), layout_(layout), limits_(limits), tree_(layout) {}

  /// Starts a sequence from the longest prefix of `tokens` that is cached. Returns how many leading tokens
  /// were seen before, which may be more.
  int resume(SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens);
  /// Makes room for more rows, evicting as needed. False when even that is not enough.
  bool reserve(SequenceCache& sequence, int rows);
  /// Keeps the first `rows` of those just written, and frees the pages that have left a window.
  void commit(SequenceCache& sequence, int rows);
  /// Offers a sequence's pages to later ones.
  void publish(const SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens,
               Milestone milestone);
  void release(SequenceCache& sequence);

  const CacheLayout& layout() const { return layout_; }
  /// The bytes that pages may take in all.
  size_t capacity() const;
  const PageUsage& usage() const { return usage_; }
  uint64_t evictions() const { return evictions_; }
  const MemoryLimits& limits() const { return limits_; }
  void set_limits(const MemoryLimits& limits);
  void clear() { tree_.clear(); }

 private:
  /// Null when there is no room. `contents` may be null.
  std::shared_ptr<Page> new_page(size_t bytes, const void* contents);
  std::shared_ptr<Page> find_room(size_t bytes);
  bool evict();
  void trim();

  Backend& backend_;
  const CacheLayout& layout_;
  MemoryLimits limits_;
  PageUsage usage_;
  PrefixTree tree_;
  uint64_t evictions_ = 0;
};

}  // namespace treadle
