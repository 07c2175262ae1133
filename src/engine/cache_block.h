#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/page.h"
#include "step/cache_layout.h"

namespace treadle {

/// Up to kPageTokens tokens from a page boundary on, with what is cached for them.
struct CacheBlock {
  struct Part {
    std::shared_ptr<Page> page;
    int filled = 0;  ///< How many of the block's tokens the page holds.
  };

  std::vector<int32_t> tokens;
  std::vector<Part> parts;  ///< One for each cache group. A sliding group has pages only near resume points.
  /// Snapshots of the recurrent state, by how many of the block's tokens they have seen.
  std::map<int, std::shared_ptr<Page>> snapshots;
};

/// Where a page belongs in a sequence's blocks.
struct PagePlace {
  static constexpr int kSnapshot = -1;

  int block = 0;
  int group = 0;  ///< Or kSnapshot.
  int filled = 0;

  size_t bytes(const CacheLayout& layout) const;
  /// Whether it is of use only for resuming close by: a sliding page or a snapshot.
  bool is_window(const CacheLayout& layout) const;
};

struct PlacedPage {
  PagePlace place;
  std::shared_ptr<Page> page;
};

std::vector<PlacedPage> pages_of(std::span<const CacheBlock> blocks);
std::vector<int32_t> tokens_of(std::span<const CacheBlock> blocks);
std::vector<CacheBlock> make_blocks(const CacheLayout& layout, std::span<const int32_t> tokens,
                                    std::span<const PlacedPage> pages);

}  // namespace treadle
