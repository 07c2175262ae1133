#pragma once

#include <string>

#include "core/file.h"
#include "core/staged_path.h"
#include "engine/cache_block.h"

// The one format of prompt caches and of the disk tier; docs/cache.md describes it.

namespace treadle {

/// Says whose pages a file holds.
struct CacheIdentity {
  std::string weights;  ///< A hash of the model's files.
  /// A hash of that and of all else that decides the pages' bits. Pages are usable only if it is equal.
  std::string pages;
};

struct CacheFileHeader {
  struct Item {
    PagePlace place;
    uint64_t bytes = 0;
  };

  CacheIdentity identity;
  std::string key;
  std::string note;  ///< Whatever its maker wants to read back.
  std::vector<int32_t> tokens;
  std::vector<Item> items;

  uint64_t file_bytes() const;
  bool fits(const CacheLayout& layout) const;
};

/// The file appears under its name only when `commit` follows the last item.
class CacheFileWriter {
 public:
  CacheFileWriter(const std::string& path, const CacheFileHeader& header);

  void append(std::span<const uint8_t> bytes);
  /// Without `durable` a crash may damage the file, which its checksums will then show.
  void commit(bool durable);

 private:
  StagedPath staged_;
  File file_;
  uint64_t size_ = 0;
};

/// Both throw an error that names the file if it is of another kind, newer or damaged.
CacheFileHeader read_cache_header(const std::string& path);
void read_cache_item(const std::string& path, uint64_t offset, std::span<uint8_t> bytes);
/// Where each item starts.
std::vector<uint64_t> item_offsets(const CacheFileHeader& header, uint64_t file_bytes);

}  // namespace treadle
