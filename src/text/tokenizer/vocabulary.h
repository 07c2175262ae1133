#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer_file.h"

namespace treadle::tokenizer {

/// A string for each id, all in one allocation.
class StringTable {
 public:
  void set(int32_t id, std::string_view text);
  void shrink_to_fit();

  /// Empty for an id that was not set.
  std::string_view operator[](int32_t id) const {
    if (id < 0 || id >= size()) return {};
    return {bytes_.data() + entries_[id].offset, entries_[id].length};
  }
  int32_t size() const { return static_cast<int32_t>(entries_.size()); }

 private:
  struct Entry {
    uint32_t offset = 0;
    uint32_t length = 0;
  };

  std::string bytes_;
  std::vector<Entry> entries_;
};

/// The model's tokens, without the added ones.
class Vocabulary {
 public:
  explicit Vocabulary(const TokenizerFile& file);

  std::optional<int32_t> find(std::string_view token) const;
  const StringTable& tokens() const { return tokens_; }
  /// Less than `tokens().size()` when the ids have gaps.
  int32_t count() const { return count_; }

 private:
  struct Slot {
    uint32_t hash = 0;  ///< Spares most comparisons, each of which would miss the cache.
    int32_t id = -1;
  };

  /// Where the token is, or the free slot where it belongs.
  size_t locate(std::string_view token, uint32_t hash) const;

  StringTable tokens_;
  std::vector<Slot> slots_;  ///< Open addressing; the size is a power of two.
  int32_t count_;
};

}  // namespace treadle::tokenizer
