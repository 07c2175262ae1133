#pragma once

#include <cstdint>
#include <string>

namespace treadle {

class Tokenizer;

/// Turns tokens into text one at a time. Every piece is valid UTF-8, and together they equal the decoding of
/// all the tokens. Special tokens appear as their text.
class Detokenizer {
 public:
  /// With `continues_text` the first token keeps its leading space. The tokenizer must outlive this object.
  Detokenizer(const Tokenizer& tokenizer, bool continues_text)
      : tokenizer_(&tokenizer), at_start_(!continues_text) {}

  /// The characters that this token completes.
  std::string push(int32_t id);
  /// U+FFFD if the tokens ended inside a character, else nothing.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool at_start_;
  std::string unfinished_;  ///< The first bytes of a character.
};

}  // namespace treadle
