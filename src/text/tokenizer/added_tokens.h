#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/field.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

namespace treadle::tokenizer {

/// A token that is found in the text as a whole, before any splitting.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool special = false;
  bool normalized = false;   ///< Found after normalisation instead of before.
  bool single_word = false;  ///< Not found inside a word.
  bool lstrip = false;       ///< Takes the whitespace before it.
  bool rstrip = false;       ///< Takes the whitespace after it.

  /// Special, or written as `<|...|>`: DeepSeek and others leave their role markers unflagged.
  bool is_control() const;
  /// The text that is searched for and decoded.
  std::string spelling(const Normalizer& normalizer) const;
};

/// The added tokens of a folder's files, combined as transformers combines them.
class AddedTokens {
 public:
  /// `listed` is the "added_tokens" of tokenizer.json; `config` and `special_map` are the documents
  /// tokenizer_config.json and special_tokens_map.json, or null.
  AddedTokens(const Field& listed, const Field& config, const Field& special_map,
              const Vocabulary& vocabulary);

  const std::map<std::string, AddedToken, std::less<>>& by_content() const { return by_content_; }
  /// The token with a role such as "bos_token".
  std::optional<int32_t> with_role(const std::string& role) const;

 private:
  void add(AddedToken token, const Vocabulary& vocabulary);
  void add_special(const Field& entry, const std::string& role, const Vocabulary& vocabulary);

  std::map<std::string, AddedToken, std::less<>> by_content_;
  std::map<std::string, int32_t> roles_;
  int32_t next_id_;
};

}  // namespace treadle::tokenizer
