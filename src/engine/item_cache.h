#pragma once

#include <list>
#include <map>

#include "engine/page.h"
#include "engine/prompt_item.h"

namespace treadle {

/// Remembers what encoders made of images and sounds, and forgets the least recently used first.
class ItemCache {
 public:
  /// A job's cache key, and the item's digest.
  using Key = std::pair<std::string, PromptItem::Digest>;

  /// Null if it is not there.
  std::shared_ptr<MemoryPage> find(const Key& key);
  void insert(const Key& key, std::shared_ptr<MemoryPage> page);
  /// Drops one that is not in use. False when there is none.
  bool evict();
  size_t bytes() const { return bytes_; }

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<MemoryPage>>>;

  Entries entries_;  ///< Oldest first.
  std::map<Key, Entries::iterator> places_;
  size_t bytes_ = 0;
};

}  // namespace treadle
