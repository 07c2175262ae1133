#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "treadle/request.h"

namespace treadle {

/// JSON texts. Each holds its whole conversation, so it outlives the responses that it followed.
struct StoredResponse {
  std::string input;  ///< A list of items.
  std::string response;
  std::vector<Media> media;  ///< For the parts of `input`, which keep only their types.
};

/// The most recently used responses, within a count and a number of bytes. Any thread may use it.
class ResponseStore {
 public:
  ResponseStore(size_t most_entries, size_t most_bytes)
      : most_entries_(most_entries), most_bytes_(most_bytes) {}

  /// False if the response would not fit even alone, which leaves the others in place.
  bool add(std::string_view tenant, std::string_view id, StoredResponse stored);
  /// Null if this tenant has no such response.
  std::shared_ptr<const StoredResponse> find(std::string_view tenant, std::string_view id);
  bool remove(std::string_view tenant, std::string_view id);

 private:
  using Key = std::pair<std::string, std::string>;
  struct Entry {
    Key key;
    size_t bytes;
    std::shared_ptr<const StoredResponse> stored;
  };
  using Place = std::list<Entry>::iterator;

  void erase(Place place);

  size_t most_entries_;
  size_t most_bytes_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // The least recently used is first.
  std::map<Key, Place> places_;
  size_t bytes_ = 0;
};

}  // namespace treadle
