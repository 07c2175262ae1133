#pragma once

#include <optional>
#include <random>

#include "core/error.h"
#include "fuzz/harness/target.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_index.h"

namespace treadle::fuzz {

/// Each byte is its own id, and the token after them ends a text.
constexpr int32_t kEndToken = 256;

inline std::shared_ptr<const TokenIndex> walking_tokens() {
  std::vector<std::string> texts(kEndToken + 1);
  for (int byte = 0; byte < kEndToken; ++byte) texts[byte] = static_cast<char>(byte);
  for (const char* text : {"ab", "abc", "é", "\"}", "\",", "\": ", "\\u00", "12", "true", "null", "]}", " a"})
    texts.emplace_back(text);
  return std::make_shared<TokenIndex>(std::move(texts));
}

/// Writes what the masks allow, at random, and checks them on the way. Returns the text if it comes to an
/// end.
inline std::optional<std::string> walk(std::shared_ptr<const Grammar> grammar, size_t seed) {
  static const std::shared_ptr<const TokenIndex> kTokens = walking_tokens();
  std::minstd_rand random(seed);
  Matcher matcher(std::move(grammar), kTokens, {kEndToken});
  std::string text;
  for (int step = 0; step < 40; ++step) {
    std::span<const uint32_t> mask;
    try {
      mask = matcher.allowed();
    } catch (const Error& error) {
      require(std::string_view(error.what()).find("too complex") != std::string_view::npos,
              "a grammar has no dead end", text + ": " + error.what());
      throw;
    }
    require(has_bit(mask, kEndToken) == matcher.may_end(), "a text may end just where it is complete", text);
    if (matcher.may_end() && random() % 4 == 0) return text;

    // Closing marks come first now and then, or few strings and lists would ever end.
    auto token = static_cast<int32_t>(random() % 3 == 0 ? "\"]}"[random() % 3] : random() % kTokens->size());
    if (!has_bit(mask, token)) {
      const std::vector<uint32_t> kept(mask.begin(), mask.end());
      require(!matcher.accept(token), "a masked token is refused", text);
      while (!has_bit(kept, token)) token = (token + 1) % kTokens->size();
    }
    if (token == kEndToken) return text;
    text += kTokens->text_of(token);
    require(matcher.accept(token), "an allowed token is accepted", text);
  }
  return std::nullopt;
}

}  // namespace treadle::fuzz
