#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/field.h"

namespace treadle::tokenizer {

/// A parsed tokenizer.json. Its two long lists point into the file's text: as Json they would be a million
/// small allocations, which take most of the loading time and leave the heap in pieces.
class TokenizerFile {
 public:
  struct Token {
    std::string_view text;
    int32_t id;
  };
  struct Merge {
    std::string_view left;
    std::string_view right;
  };

  explicit TokenizerFile(std::string path);
  TokenizerFile(const TokenizerFile&) = delete;
  TokenizerFile& operator=(const TokenizerFile&) = delete;

  /// The document, in which a model.vocab object and a model.merges array are left empty.
  Field root() const { return {json_, path_}; }
  const std::vector<Token>& vocab() const { return vocab_; }
  const std::vector<Merge>& merges() const { return merges_; }

 private:
  class Reader;

  std::string path_;
  std::string text_;
  std::deque<std::string> unescaped_;  ///< The strings that the text does not hold as they are.
  Json json_;
  std::vector<Token> vocab_;
  std::vector<Merge> merges_;
};

}  // namespace treadle::tokenizer
