#include "engine/cache_block.h"

#include <algorithm>

namespace treadle {

size_t PagePlace::bytes(const CacheLayout& layout) const {
  return group == kSnapshot ? layout.state_bytes() : layout.groups()[group].bytes_of_page(block);
}

bool PagePlace::is_window(const CacheLayout& layout) const {
  return group == kSnapshot || layout.groups()[group].window > 0;
}

std::vector<PlacedPage> pages_of(std::span<const CacheBlock> blocks) {
  std::vector<PlacedPage> pages;
  for (int block = 0; block < std::ssize(blocks); ++block) {
    for (int group = 0; group < std::ssize(blocks[block].parts); ++group) {
      const auto& [page, filled] = blocks[block].parts[group];
      if (page) pages.push_back({{block, group, filled}, page});
    }
    for (const auto& [filled, page] : blocks[block].snapshots)
      pages.push_back({{block, PagePlace::kSnapshot, filled}, page});
  }
  return pages;
}

std::vector<int32_t> tokens_of(std::span<const CacheBlock> blocks) {
  std::vector<int32_t> tokens;
  for (const CacheBlock& block : blocks)
    tokens.insert(tokens.end(), block.tokens.begin(), block.tokens.end());
  return tokens;
}

std::vector<CacheBlock> make_blocks(const CacheLayout& layout, std::span<const int32_t> tokens,
                                    std::span<const PlacedPage> pages) {
  std::vector<CacheBlock> blocks;
  for (size_t first = 0; first < tokens.size(); first += kPageTokens) {
    const auto own = tokens.subspan(first, std::min<size_t>(kPageTokens, tokens.size() - first));
    blocks.push_back({{own.begin(), own.end()}, std::vector<CacheBlock::Part>(layout.groups().size())});
  }
  for (const auto& [place, page] : pages) {
    if (place.group == PagePlace::kSnapshot) {
      blocks[place.block].snapshots[place.filled] = page;
    } else {
      blocks[place.block].parts[place.group] = {page, place.filled};
    }
  }
  return blocks;
}

}  // namespace treadle
