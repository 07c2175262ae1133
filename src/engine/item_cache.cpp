#include "engine/item_cache.h"

#include <algorithm>

namespace treadle {

std::shared_ptr<MemoryPage> ItemCache::find(const Key& key) {
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, place->second);
  return place->second->second;
}

void ItemCache::insert(const Key& key, std::shared_ptr<MemoryPage> page) {
  if (places_.contains(key)) return;
  bytes_ += page->bytes();
  places_[key] = entries_.emplace(entries_.end(), key, std::move(page));
}

bool ItemCache::evict() {
  const auto oldest =
      std::ranges::find_if(entries_, [](const auto& entry) { return !entry.second->leased(); });
  if (oldest == entries_.end()) return false;
  bytes_ -= oldest->second->bytes();
  places_.erase(oldest->first);
  entries_.erase(oldest);
  return true;
}

}  // namespace treadle
