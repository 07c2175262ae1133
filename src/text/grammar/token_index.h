#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/char_set.h"

namespace treadle {

class Tokenizer;

/// A bit for each token.
using TokenMask = std::vector<uint32_t>;

inline void set_bit(TokenMask& mask, int32_t token) {
  mask[token / 32] |= 1U << (token % 32);
}

inline void clear_bit(TokenMask& mask, int32_t token) {
  mask[token / 32] &= ~(1U << (token % 32));
}

inline bool has_bit(std::span<const uint32_t> mask, int32_t token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

/// A vocabulary, arranged for making masks. It never changes, so threads may share it.
class TokenIndex {
 public:
  /// A trie lies in depth-first order: a node's descendants are the `size - 1` nodes after it.
  struct Node {
    uint32_t size = 1;
    int32_t token = -1;
    uint16_t depth = 0;
    uint8_t byte = 0;
  };
  using Trie = std::vector<Node>;

  static constexpr int kLongestRun = 24;

  /// Most tokens are short runs of ordinary characters. Where a grammar takes all such runs up to some
  /// length, they come as a ready mask, and only the other tokens need a walk.
  struct Slice {
    grammar::CharSet characters;
    std::vector<TokenMask> up_to_length;
    Trie others;
    /// Without those that have a control character before any quote; empty if that saves little.
    Trie others_in_quotes;
  };

  /// `size` is the width of the model's logits.
  TokenIndex(const Tokenizer& tokenizer, int32_t size);
  /// An empty text stands for a token that is no text.
  explicit TokenIndex(std::vector<std::string> texts);

  int32_t size() const { return static_cast<int32_t>(texts_.size()); }
  size_t mask_words() const { return (texts_.size() + 31) / 32; }
  int longest_token() const { return longest_token_; }
  std::string_view text_of(int32_t token) const { return texts_[token]; }

  const Trie& trie() const { return trie_; }
  /// The first that applies is the best.
  std::span<const Slice> slices() const { return slices_; }
  /// A trie has one token for each text. These pair the others that spell it with that one.
  std::span<const std::pair<int32_t, int32_t>> twins() const { return twins_; }
  /// The vocabulary as it reads at the start of a text; null if that makes no difference.
  const TokenIndex* opening() const { return opening_.get(); }
  /// The tokens that add nothing there.
  std::span<const int32_t> vanishing() const { return vanishing_; }

 private:
  Trie make_trie(std::span<const int32_t> sorted_tokens) const;
  Slice make_slice(grammar::CharSet characters, std::span<const int32_t> sorted_tokens) const;

  std::vector<std::string> texts_;
  int longest_token_ = 0;
  Trie trie_;
  std::vector<Slice> slices_;
  std::vector<std::pair<int32_t, int32_t>> twins_;
  std::unique_ptr<const TokenIndex> opening_;
  std::vector<int32_t> vanishing_;
};

}  // namespace treadle
