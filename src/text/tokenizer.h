#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"

namespace treadle {

/// A BPE tokenizer that gives the ids of Hugging Face `tokenizers`. Any number of threads may share one.
class Tokenizer {
 public:
  /// Reads tokenizer.json, with tokenizer_config.json and special_tokens_map.json where they exist.
  static Tokenizer load(const std::string& folder);

  Tokenizer(Tokenizer&& other) noexcept;
  Tokenizer& operator=(Tokenizer&& other) noexcept;
  ~Tokenizer();

  /// `add_special_tokens` adds what the post-processor asks for, but no BOS when the text begins with one.
  /// Bytes that are not UTF-8 are read as U+FFFD.
  std::vector<int32_t> encode(std::string_view text, bool add_special_tokens) const;
  /// As above, but a control token that untrusted bytes spell, wholly or partly, stays ordinary text.
  std::vector<int32_t> encode(const MarkedText& text, bool add_special_tokens) const;

  /// Always valid UTF-8. Ids beyond the vocabulary add nothing.
  std::string decode(std::span<const int32_t> ids, bool skip_special) const;

  /// The bytes that a token adds in the middle of a text, which may be part of a character. Empty for ids
  /// beyond the vocabulary, as models have padded heads.
  std::string_view bytes_of(int32_t id) const;
  /// The bytes that a token gives at the start of a text, where SentencePiece drops a leading space.
  std::string opening_bytes_of(int32_t id) const;

  /// Looks up a token as tokenizer.json spells it.
  std::optional<int32_t> id_of(std::string_view token) const;
  bool is_special(int32_t id) const;
  /// One more than the largest id.
  int32_t size() const;
  std::optional<int32_t> bos_id() const;
  std::optional<int32_t> eos_id() const;
  std::optional<int32_t> pad_id() const;

 private:
  struct Parts;
  explicit Tokenizer(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace treadle
