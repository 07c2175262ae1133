#include "text/detokenizer.h"

#include <utility>

#include "core/utf8.h"
#include "text/tokenizer.h"

namespace treadle {

std::string Detokenizer::push(int32_t id) {
  const std::string_view bytes = tokenizer_->bytes_of(id);
  if (bytes.empty()) return {};
  if (std::exchange(at_start_, false)) {
    unfinished_ += tokenizer_->opening_bytes_of(id);
  } else {
    unfinished_ += bytes;
  }
  std::string text;
  std::string_view rest = unfinished_;
  while (!rest.empty()) {
    const Utf8Character character = decode_utf8(rest);
    if (character.state == Utf8Character::State::incomplete) break;
    append_utf8(text, character.code_point);
    rest.remove_prefix(character.length);
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return text;
}

std::string Detokenizer::finish() {
  return repair_utf8(std::exchange(unfinished_, {}));
}

}  // namespace treadle
