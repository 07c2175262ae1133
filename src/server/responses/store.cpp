#include "server/responses/store.h"

namespace treadle {

bool ResponseStore::add(std::string_view tenant, std::string_view id, StoredResponse stored) {
  size_t bytes = 2 * (tenant.size() + id.size()) + stored.input.size() + stored.response.size();
  for (const Media& item : stored.media) bytes += item.bytes->size();
  if (bytes > most_bytes_ || most_entries_ == 0) return false;
  stored.input.shrink_to_fit();
  stored.response.shrink_to_fit();
  const std::lock_guard lock(mutex_);
  while (entries_.size() == most_entries_ || bytes_ + bytes > most_bytes_) erase(entries_.begin());
  const Key key(tenant, id);
  places_[key] = entries_.insert(entries_.end(),
                                 {key, bytes, std::make_shared<const StoredResponse>(std::move(stored))});
  bytes_ += bytes;
  return true;
}

std::shared_ptr<const StoredResponse> ResponseStore::find(std::string_view tenant, std::string_view id) {
  const std::lock_guard lock(mutex_);
  const auto found = places_.find(Key(tenant, id));
  if (found == places_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->stored;
}

bool ResponseStore::remove(std::string_view tenant, std::string_view id) {
  const std::lock_guard lock(mutex_);
  const auto found = places_.find(Key(tenant, id));
  if (found == places_.end()) return false;
  erase(found->second);
  return true;
}

void ResponseStore::erase(Place place) {
  bytes_ -= place->bytes;
  places_.erase(place->key);
  entries_.erase(place);
}

}  // namespace treadle
