#include "engine/prefix_tree.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace treadle {

int common_prefix(std::span<const int32_t> left, std::span<const int32_t> right) {
  return static_cast<int>(std::mismatch(left.begin(), left.end(), right.begin(), right.end()).first -
                          left.begin());
}

PrefixTree::Match PrefixTree::match(const std::string& key, std::span<const int32_t> tokens,
                                    const Cuts& cuts) {
  Match match;
  const auto root = roots_.find(key);
  if (root == roots_.end()) return match;

  // Siblings may share leading tokens, so at each depth every child is a place where the match could end.
  std::vector<Node*> path;
  Node* last = nullptr;
  for (Node* parent = &root->second; parent != nullptr;) {
    const int start = static_cast<int>(path.size()) * kPageTokens;
    Node* next = nullptr;
    for (Node& child : parent->children) {
      int shared = common_prefix(child.block.tokens, tokens.subspan(start));
      for (size_t group = 0; group < groups_.size(); ++group) {
        if (groups_[group].window == 0)
          shared = std::min(shared, child.block.parts[group].filled);  // A file may be lost.
      }
      if (shared == kPageTokens) next = &child;
      match.shared = std::max(match.shared, start + shared);
      path.push_back(&child);
      for (int length = start + shared; length > std::max(start, match.length); --length) {
        if (!cuts.allows(length) || !can_resume(path, length)) continue;
        match.length = length;
        last = &child;
      }
      path.pop_back();
    }
    if (next != nullptr) path.push_back(next);
    parent = next;
  }

  match.blocks.resize(divide_up(match.length, kPageTokens));
  for (int index = static_cast<int>(match.blocks.size()) - 1; index >= 0; --index, last = last->parent) {
    CacheBlock& block = match.blocks[index] = last->block;
    block.tokens.resize(std::min(kPageTokens, match.length - index * kPageTokens));
    for (size_t group = 0; group < groups_.size(); ++group) {
      CacheBlock::Part& part = block.parts[group];
      part.filled = static_cast<int>(block.tokens.size());
      if (!groups_[group].needs_page(index, match.length)) part = {};
      if (part.page && groups_[group].window > 0) touch(*last, true);
    }
    std::erase_if(block.snapshots,
                  [&](const auto& snapshot) { return index * kPageTokens + snapshot.first != match.length; });
    if (!block.snapshots.empty()) touch(*last, true);
    touch(*last, false);
  }
  return match;
}

bool PrefixTree::can_resume(std::span<Node* const> path, int length) const {
  const int last = static_cast<int>(path.size()) - 1;
  if (has_state_ && !path[last]->block.snapshots.contains(length - last * kPageTokens)) return false;
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (groups_[group].window == 0) continue;  // The match ends where these do.
    const auto is_whole = [&](int index) {
      return path[index]->block.parts[group].filled >= std::min(kPageTokens, length - index * kPageTokens);
    };
    if (groups_[group].pinned && !is_whole(0)) return false;
    for (int index = last; index >= groups_[group].window_start(length); --index) {
      if (!is_whole(index)) return false;
    }
  }
  return true;
}

void PrefixTree::insert(const std::string& key, std::span<const CacheBlock> blocks) {
  if (blocks.empty()) return;
  Node* node = &roots_[key];
  node->key = key;
  for (const CacheBlock& block : blocks) {
    node = &child_for(*node, block);
    for (size_t group = 0; group < groups_.size(); ++group) {
      const CacheBlock::Part& part = block.parts[group];
      if (part.filled > node->block.parts[group].filled) node->block.parts[group] = part;
      if (part.page && groups_[group].window > 0) touch(*node, true);
    }
    node->block.snapshots.insert(block.snapshots.begin(), block.snapshots.end());
    if (!block.snapshots.empty()) touch(*node, true);
  }
  for (; node->parent != nullptr; node = node->parent) touch(*node, false);
}

PrefixTree::Node& PrefixTree::child_for(Node& parent, const CacheBlock& block) {
  Node* shorter = nullptr;
  for (Node& child : parent.children) {
    const auto shared = static_cast<size_t>(common_prefix(child.block.tokens, block.tokens));
    if (shared == block.tokens.size()) return child;
    if (shared == child.block.tokens.size()) shorter = &child;
  }
  if (shorter == nullptr) {
    shorter =
        &parent.children.emplace_back(Node{.parent = &parent, .age = ages_.end(), .window_age = ages_.end()});
    shorter->block.parts.resize(groups_.size());
  }
  shorter->block.tokens = block.tokens;
  return *shorter;
}

void PrefixTree::touch(Node& node, bool window) {
  Ages::iterator& age = window ? node.window_age : node.age;
  if (age == ages_.end()) {
    age = ages_.insert(ages_.end(), {&node, window});
  } else {
    ages_.splice(ages_.end(), ages_, age);
  }
}

bool PrefixTree::holds_leased_page(const Node& node, bool window) const {
  for (size_t group = 0; group < groups_.size(); ++group) {
    const auto& page = node.block.parts[group].page;
    if (page && page->leased() && (!window || groups_[group].window > 0)) return true;
  }
  return std::ranges::any_of(node.block.snapshots,
                             [](const auto& snapshot) { return snapshot.second->leased(); });
}

bool PrefixTree::evict() {
  // A leaf that a sequence is using goes only as a last resort, to reach unused pages above it.
  for (const bool spare_leased : {true, false}) {
    for (const auto [node, window] : ages_) {
      if ((!window && !node->children.empty()) || (spare_leased && holds_leased_page(*node, window)))
        continue;
      window ? drop_window(*node) : remove_leaf(*node);
      return true;
    }
  }
  return false;
}

void PrefixTree::drop_window(Node& node) {
  if (node.window_age != ages_.end()) ages_.erase(std::exchange(node.window_age, ages_.end()));
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (groups_[group].window > 0) node.block.parts[group] = {};
  }
  node.block.snapshots.clear();
}

void PrefixTree::remove_leaf(Node& node) {
  drop_window(node);
  ages_.erase(node.age);
  Node& parent = *node.parent;
  parent.children.erase(
      std::ranges::find_if(parent.children, [&](const Node& child) { return &child == &node; }));
  if (parent.parent == nullptr && parent.children.empty()) roots_.erase(roots_.find(parent.key));
}

void PrefixTree::clear() {
  // Leaves first, since destroying a long chain from its root would recurse once for each block.
  while (!ages_.empty()) {
    const auto [node, window] = ages_.front();
    window ? drop_window(*node) : remove_leaf(*node);
  }
}

}  // namespace treadle
