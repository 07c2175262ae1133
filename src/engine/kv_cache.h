#pragma once

#include <cstdint>
#include <limits>

#include "engine/disk_cache.h"
#include "engine/item_cache.h"
#include "engine/sequence_cache.h"

namespace treadle {

constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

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

  void open_disk(DiskSettings settings);
  /// From now on clears each new page, so that no stale memory of the process can end up in a file.
  void scrub_new_pages() { scrub_ = true; }

  /// Lets another cache live in what this one does not use. `evict_guest` must empty it.
  void host(const KvCache* guest, std::function<void()> evict_guest);

  /// Starts a sequence from the longest prefix of `tokens` in memory, and notes a longer one on disk for
  /// `restore`. Returns how many leading tokens were seen before, which may be more.
  int resume(SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens,
             const Cuts& cuts = {});
  /// Reads a bounded part of what a sequence is waiting for from the disk.
  void restore(SequenceCache& sequence, const std::string& key);
  /// Makes room for more rows, evicting as needed. False when even that is not enough.
  bool reserve(SequenceCache& sequence, int rows);
  /// Keeps the first `rows` of those just written, and frees the pages that have left a window.
  void commit(SequenceCache& sequence, int rows);
  /// Offers a sequence's pages to later ones.
  void publish(const SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens,
               Milestone milestone);
  void release(SequenceCache& sequence);
  /// Evicts until the back end can take so many more bytes within the limit, if that is possible.
  void make_room(size_t bytes);
  /// A page for any use, for which it evicts as needed. Null when even that is not enough.
  std::shared_ptr<MemoryPage> find_room(size_t bytes);
  /// Evicts until the limits hold.
  void trim();
  ItemCache& items() { return items_; }

  /// Writes what is in memory for exactly the header's key and tokens, or throws if that is not all of it.
  void save(const std::string& path, CacheFileHeader header);
  /// The file must be of this model. Throws if it is damaged or does not fit the memory.
  void load(const std::string& path, const CacheFileHeader& header);

  bool writing() const { return disk_ && disk_->writing(); }
  void write_some(bool wait);

  const CacheLayout& layout() const { return layout_; }
  /// The bytes that pages may take in all.
  size_t capacity() const;
  /// What is kept only for reuse, by a guest too.
  size_t cached_bytes() const { return usage_.cached() + (guest_ != nullptr ? guest_->usage_.cached() : 0); }
  const PageUsage& usage() const { return usage_; }
  uint64_t evictions() const { return evictions_; }
  uint64_t disk_hits() const { return disk_hits_; }
  const std::optional<DiskCache>& disk() const { return disk_; }
  const MemoryLimits& limits() const { return limits_; }
  void set_limits(const MemoryLimits& limits);
  void clear_memory();
  void clear();

 private:
  /// Null when there is no room. `contents` may be null.
  std::shared_ptr<MemoryPage> new_page(size_t bytes, const void* contents);
  size_t guest_bytes() const { return guest_ != nullptr ? guest_->usage_.total : 0; }
  bool evict();
  bool evict_guest();

  Backend& backend_;
  const CacheLayout& layout_;
  MemoryLimits limits_;
  PageUsage usage_;
  PrefixTree tree_;
  ItemCache items_;
  std::optional<DiskCache> disk_;
  const KvCache* guest_ = nullptr;
  std::function<void()> evict_guest_;
  bool scrub_ = false;
  uint64_t evictions_ = 0;
  uint64_t disk_hits_ = 0;
};

}  // namespace treadle
