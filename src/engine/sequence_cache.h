#pragma once

#include <optional>

#include "engine/cache_block.h"

namespace treadle {

/// One sequence's pages and recurrent state. KvCache fills it.
class SequenceCache {
 public:
  /// Tokens whose keys and values are committed.
  int length() const { return length_; }
  /// Whether a longer prefix is still on its way from the disk.
  bool restoring() const { return restore_.has_value(); }
  /// Its length once that has come.
  int restored_length() const { return restore_ ? static_cast<int>(restore_->tokens.size()) : length_; }
  std::span<const std::vector<void*>> page_tables() const { return tables_; }
  void* state() const { return state_.page() ? state_.page()->data() : nullptr; }
  /// What it holds and will go on using.
  size_t bytes() const;

 private:
  friend class KvCache;

  struct Restore {
    std::vector<int32_t> tokens;
    std::vector<PlacedPage> pages;  ///< In memory as far as there are leases, and on disk from there on.
    std::vector<PageLease> leases;
  };

  /// Starts over from the memory pages of a match.
  void adopt(std::span<const CacheBlock> blocks);
  void set_page(size_t group, size_t index, const std::shared_ptr<Page>& page);

  int length_ = 0;
  bool borrowed_tail_ = false;  ///< The last, partly filled pages are another's: copy before writing.
  bool borrowed_state_ = false;
  PageLease state_;
  std::vector<std::vector<PageLease>> leases_;
  std::vector<std::vector<void*>> tables_;
  std::optional<Restore> restore_;
};

}  // namespace treadle
