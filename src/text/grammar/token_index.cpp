#include "text/grammar/token_index.h"

#include <algorithm>
#include <limits>

#include "core/utf8.h"
#include "text/tokenizer.h"

namespace treadle {
namespace {

using grammar::CharSet;

std::vector<std::string> texts_of(const Tokenizer& tokenizer, int32_t size) {
  std::vector<std::string> texts(size);
  for (int32_t token = 0; token < size; ++token) {
    if (!tokenizer.is_special(token)) texts[token] = tokenizer.bytes_of(token);
  }
  return texts;
}

/// The number of characters in a text that has only these; otherwise the largest int.
int run_length(std::string_view text, const CharSet& characters) {
  int length = 0;
  for (; !text.empty(); ++length) {
    const Utf8Character next = decode_utf8(text);
    if (next.state != Utf8Character::State::valid || !characters.contains(next.code_point))
      return std::numeric_limits<int>::max();
    text.remove_prefix(next.length);
  }
  return length;
}

bool breaks_a_string(std::string_view text) {
  return std::ranges::any_of(text.substr(0, text.find('"')), [](uint8_t byte) { return byte < ' '; });
}

/// What plain strings and the usual patterns allow. None is a part of a later one.
std::vector<CharSet> sliced_characters() {
  const CharSet lower_case{{'a', 'z'}};
  const CharSet letters = lower_case | CharSet{{'A', 'Z'}};
  const CharSet space{{' ', ' '}};
  const CharSet unescaped = ~CharSet{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x2028, 0x2029}};
  const CharSet world =
      letters |
      CharSet{{0xA1, 0x167F}, {0x1681, 0x1FFF}, {0x3001, 0xFEFE}, {0xFF00, grammar::kLastCharacter}};
  const CharSet word = letters | CharSet{{'0', '9'}, {'_', '_'}};
  const CharSet unspaced = world | CharSet{{'!', '!'}, {'#', '['}, {']', '~'}};
  return {unescaped, world | space, unspaced,  letters | space, world, word | CharSet{{'-', '/'}},
          word,      letters,       lower_case};
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int32_t size) : TokenIndex(texts_of(tokenizer, size)) {
  std::vector<std::string> openings(size);
  for (int32_t token = 0; token < size; ++token) {
    if (texts_[token].empty()) continue;
    openings[token] = tokenizer.opening_bytes_of(token);
    if (openings[token].empty()) vanishing_.push_back(token);
  }
  if (openings != texts_) opening_ = std::make_unique<const TokenIndex>(std::move(openings));
}

TokenIndex::TokenIndex(std::vector<std::string> texts) : texts_(std::move(texts)) {
  std::vector<int32_t> tokens;
  for (int32_t token = 0; token < size(); ++token) {
    if (texts_[token].size() > std::numeric_limits<uint16_t>::max()) texts_[token].clear();
    if (!texts_[token].empty()) tokens.push_back(token);
    longest_token_ = std::max(longest_token_, static_cast<int>(texts_[token].size()));
  }
  std::ranges::stable_sort(tokens, {}, [this](int32_t token) { return text_of(token); });
  std::vector<int32_t> distinct;
  for (const int32_t token : tokens) {
    if (!distinct.empty() && texts_[distinct.back()] == texts_[token]) {
      twins_.emplace_back(token, distinct.back());
    } else {
      distinct.push_back(token);
    }
  }
  trie_ = make_trie(distinct);
  for (const CharSet& characters : sliced_characters()) slices_.push_back(make_slice(characters, distinct));
}

TokenIndex::Trie TokenIndex::make_trie(std::span<const int32_t> sorted_tokens) const {
  Trie trie(1);
  std::vector<size_t> path = {0};
  const auto close_below = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].size = trie.size() - path.back();
  };
  std::string_view previous;
  for (const int32_t token : sorted_tokens) {
    const std::string_view text = texts_[token];
    const size_t shared = std::ranges::mismatch(text, previous).in1 - text.begin();
    close_below(shared + 1);
    for (const char byte : text.substr(shared)) {
      trie.push_back({.depth = static_cast<uint16_t>(path.size()), .byte = static_cast<uint8_t>(byte)});
      path.push_back(trie.size() - 1);
    }
    trie.back().token = token;
    previous = text;
  }
  close_below(0);
  return trie;
}

TokenIndex::Slice TokenIndex::make_slice(CharSet characters, std::span<const int32_t> sorted_tokens) const {
  Slice slice{std::move(characters), std::vector(kLongestRun + 1, TokenMask(mask_words()))};
  std::vector<int32_t> others;
  for (const int32_t token : sorted_tokens) {
    const int length = run_length(texts_[token], slice.characters);
    length <= kLongestRun ? set_bit(slice.up_to_length[length], token) : others.push_back(token);
  }
  for (int length = 1; length <= kLongestRun; ++length) {
    for (size_t word = 0; word < mask_words(); ++word)
      slice.up_to_length[length][word] |= slice.up_to_length[length - 1][word];
  }
  slice.others = make_trie(others);
  const size_t dropped =
      std::erase_if(others, [this](int32_t token) { return breaks_a_string(texts_[token]); });
  if (dropped > others.size() / 4) slice.others_in_quotes = make_trie(others);
  return slice;
}

}  // namespace treadle
