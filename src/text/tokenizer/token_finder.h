#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizer.h"

namespace treadle::tokenizer {

/// Finds added tokens in a text: the leftmost, and of those the longest.
class TokenFinder {
 public:
  using OnText = std::function<void(size_t begin, size_t end)>;

  /// Looks for the tokens whose `normalized` flag has the given value.
  TokenFinder(const AddedTokens& added, const Normalizer& normalizer, bool normalized);

  /// Appends the id of each token found, and in between reports the text that is left. A control token that
  /// touches untrusted bytes is not found.
  void split(const MarkedText& text, std::vector<int32_t>& ids, const OnText& on_text) const;

 private:
  struct Entry {
    std::string spelling;
    AddedToken token;
  };

  const Entry* longest_at(const MarkedText& text, size_t at) const;

  std::vector<Entry> entries_;  ///< Sorted, so that the spellings with a given prefix are neighbours.
  std::bitset<256> first_bytes_;
};

}  // namespace treadle::tokenizer
