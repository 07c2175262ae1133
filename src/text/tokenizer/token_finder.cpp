#include "text/tokenizer/token_finder.h"

#include <algorithm>
#include <span>

#include "core/utf8.h"
#include "text/tokenizer/marks.h"
#include "text/tokenizer/unicode.h"

namespace treadle::tokenizer {
namespace {

bool is_whole_word(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !is_word_character(last_character(text.substr(0, begin)))) &&
         (end == text.size() || !is_word_character(decode_utf8(text.substr(end)).code_point));
}

}  // namespace

TokenFinder::TokenFinder(const AddedTokens& added, const Normalizer& normalizer, bool normalized) {
  for (const auto& [content, token] : added.by_content()) {
    if (token.normalized != normalized) continue;
    std::string spelling = token.spelling(normalizer);
    if (spelling.empty()) continue;
    first_bytes_.set(static_cast<unsigned char>(spelling[0]));
    entries_.push_back({std::move(spelling), token});
  }
  std::ranges::stable_sort(entries_, {}, &Entry::spelling);
}

const TokenFinder::Entry* TokenFinder::longest_at(const MarkedText& text, size_t at) const {
  const Entry* longest = nullptr;
  std::span<const Entry> possible = entries_;
  for (size_t length = 0; !possible.empty() && at + length < text.text.size();) {
    const auto next_byte = [length](const Entry& entry) {
      return static_cast<unsigned char>(entry.spelling[length]);
    };
    possible =
        std::ranges::equal_range(possible, static_cast<unsigned char>(text.text[at + length]), {}, next_byte);
    ++length;
    for (; !possible.empty() && possible[0].spelling.size() == length; possible = possible.subspan(1)) {
      if (!possible[0].token.is_control() || !touches_untrusted(text, at, at + length))
        longest = possible.data();
    }
  }
  return longest;
}

void TokenFinder::split(const MarkedText& text, std::vector<int32_t>& ids, const OnText& on_text) const {
  const std::string_view bytes = text.text;
  size_t consumed = 0;
  for (size_t at = 0; at < bytes.size();) {
    const Entry* found = first_bytes_[static_cast<unsigned char>(bytes[at])] ? longest_at(text, at) : nullptr;
    if (found == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += found->spelling.size();
    const AddedToken& token = found->token;
    if (token.single_word && !is_whole_word(bytes, begin, at)) continue;
    if (token.lstrip && consumed < begin)
      begin -= trailing_whitespace(bytes.substr(consumed, begin - consumed));
    if (consumed < begin) on_text(consumed, begin);
    ids.push_back(token.id);
    // The search goes on from `at`: a token made of whitespace is found even where rstrip took that
    // whitespace.
    consumed = token.rstrip ? std::max(at, consumed) : at;
    if (token.rstrip) consumed += leading_whitespace(bytes.substr(consumed));
  }
  if (consumed < bytes.size()) on_text(consumed, bytes.size());
}

}  // namespace treadle::tokenizer
