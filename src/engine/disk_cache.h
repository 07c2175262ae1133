#pragma once

#include <deque>
#include <future>
#include <optional>

#include "engine/cache_file.h"
#include "engine/prefix_tree.h"

namespace treadle {

struct DiskSettings {
  std::string folder;  ///< Empty for no disk tier.
  size_t limit = 0;
  CacheIdentity identity;
};

/// A second prefix tree, whose pages lie in files that outlive the process. Trouble with a file is a miss or
/// a warning, never a failed request.
class DiskCache {
 public:
  DiskCache(Backend& backend, const CacheLayout& layout, DiskSettings settings);
  DiskCache(const DiskCache&) = delete;
  DiskCache& operator=(const DiskCache&) = delete;
  /// Finishes what is queued.
  ~DiskCache();

  PrefixTree::Match match(const std::string& key, std::span<const int32_t> tokens, const Cuts& cuts) {
    return tree_.match(key, tokens, cuts);
  }
  /// Reads a page of a match. False if it is not there or is damaged.
  bool read(const Page& page, const MemoryPage& target);

  /// Queues those of a sequence's memory pages that the disk lacks, and holds them until they are written.
  void store(const std::string& key, std::span<const CacheBlock> blocks);
  bool writing() const { return !queue_.empty(); }
  /// Hands the next few pages to a background write, unless the last is still going and `wait` is false.
  void write_some(bool wait);
  void clear();

  size_t bytes() const { return bytes_; }
  uint64_t files_written() const { return files_written_; }

 private:
  struct Entry;
  struct FilePage;
  struct PendingFile {
    std::shared_ptr<Entry> entry;
    CacheFileHeader header;
    std::deque<PageLease> pages;
    std::unique_ptr<CacheFileWriter> writer;
  };

  void scan();
  void adopt(const std::string& path, uint64_t bytes);
  void queue_file(const std::string& key, const std::vector<int32_t>& tokens,
                  std::span<const PlacedPage> pages);
  void finish_last_write();
  void forget();
  void trim();

  Backend& backend_;
  const CacheLayout& layout_;
  DiskSettings settings_;
  size_t bytes_ = 0;
  uint64_t files_written_ = 0;
  uint64_t generation_ = 0;  ///< Entries of earlier ones have been forgotten, and leave their files alone.
  bool warned_ = false;
  std::deque<std::shared_ptr<Entry>> foreign_;  ///< Files of other models or settings, oldest first.
  PrefixTree tree_;
  std::deque<PendingFile> queue_;
  std::future<void> last_write_;
};

}  // namespace treadle
