#pragma once

#include <list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/cache_block.h"
#include "engine/cuts.h"

namespace treadle {

/// Remembers the pages of earlier sequences by their tokens, and forgets the least recently used first.
class PrefixTree {
 public:
  struct Match {
    int shared = 0;                  ///< Leading tokens that some earlier sequence had too.
    int length = 0;                  ///< How many of those a sequence can resume after.
    std::vector<CacheBlock> blocks;  ///< Covering `length`, with just the pages needed to go on from there.
  };

  explicit PrefixTree(const CacheLayout& layout)
      : groups_(layout.groups()), has_state_(layout.state_bytes() > 0) {}
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;
  ~PrefixTree() { clear(); }

  Match match(const std::string& key, std::span<const int32_t> tokens, const Cuts& cuts = {});
  /// Adds a sequence's blocks, from its first on.
  void insert(const std::string& key, std::span<const CacheBlock> blocks);
  /// Drops one entry, which may free no memory. False when there is nothing left to drop.
  bool evict();
  void clear();

 private:
  struct Node;
  /// A node's sliding pages and snapshots, its "window", age apart from the node: a long conversation keeps
  /// all of its blocks in use, but only its latest windows.
  struct Entry {
    Node* node;
    bool window;
  };
  using Ages = std::list<Entry>;

  struct Node {
    CacheBlock block;
    std::string key;  ///< Of a root only.
    Node* parent = nullptr;
    std::list<Node> children;
    Ages::iterator age;
    Ages::iterator window_age;
  };

  bool can_resume(std::span<Node* const> path, int length) const;
  Node& child_for(Node& parent, const CacheBlock& block);
  bool holds_leased_page(const Node& node, bool window) const;
  void touch(Node& node, bool window);
  void drop_window(Node& node);
  void remove_leaf(Node& node);

  std::vector<CacheGroup> groups_;
  bool has_state_;
  std::map<std::string, Node> roots_;
  Ages ages_;  ///< Oldest first. A node is always younger than its children.
};

int common_prefix(std::span<const int32_t> left, std::span<const int32_t> right);

}  // namespace treadle
