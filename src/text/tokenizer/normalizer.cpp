#include "text/tokenizer/normalizer.h"

#include <algorithm>

#include "core/utf8.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace treadle::tokenizer {
namespace {

using Step = Normalizer::Step;

bool is_ascii(char byte) {
  return static_cast<unsigned char>(byte) < 0x80;
}

/// ASCII is in every normal form and never joins what precedes it, so only the other runs need work, each
/// with the one character before it.
Step normal_form(NormalForm form) {
  return [form](std::string_view text, Rewriter& out) {
    for (auto at = text.begin(); (at = std::find_if_not(at, text.end(), is_ascii)) != text.end();) {
      const size_t begin = at == text.begin() ? 0 : at - text.begin() - 1;
      at = std::find_if(at, text.end(), is_ascii);
      const std::string_view run(text.begin() + begin, at);
      const std::string normal = to_normal_form(run, form);
      if (normal == run) continue;
      const size_t kept = is_ascii(run[0]) && normal[0] == run[0] ? 1 : 0;  // so that it keeps its trust
      out.replace(begin + kept, begin + run.size(), std::string_view(normal).substr(kept));
    }
  };
}

Step each_character(std::string (*convert)(std::string_view)) {
  return [convert](std::string_view text, Rewriter& out) {
    for (size_t at = 0; at < text.size();) {
      const std::string_view character = text.substr(at, decode_utf8(text.substr(at)).length);
      const std::string converted = convert(character);
      if (converted != character) out.replace(at, at + character.size(), converted);
      at += character.size();
    }
  };
}

Step replace(const Pattern& pattern, const std::string& content) {
  return [pattern, content](std::string_view text, Rewriter& out) {
    pattern.for_each_match(text, [&](size_t begin, size_t end) { out.replace(begin, end, content); });
  };
}

Step prepend(const std::string& prefix) {
  return [prefix](std::string_view text, Rewriter& out) {
    if (!text.empty()) out.replace(0, 0, prefix);
  };
}

Step strip(bool left, bool right) {
  return [left, right](std::string_view text, Rewriter& out) {
    const size_t leading = left ? leading_whitespace(text) : 0;
    out.replace(0, leading, "");
    if (right) out.replace(text.size() - trailing_whitespace(text.substr(leading)), text.size(), "");
  };
}

Step read_step(const Field& step) {
  const std::string& type = step.type();
  if (type == "NFC") return normal_form(NormalForm::nfc);
  if (type == "NFD") return normal_form(NormalForm::nfd);
  if (type == "NFKC") return normal_form(NormalForm::nfkc);
  if (type == "NFKD") return normal_form(NormalForm::nfkd);
  if (type == "Lowercase") return each_character(to_lowercase);
  if (type == "ByteLevel") return each_character(to_byte_alphabet);
  if (type == "Replace") return replace(Pattern::read(step["pattern"]), inserted_text(step["content"]));
  if (type == "StripAccents") return replace(Pattern::regex(R"(\p{M})"), "");
  if (type == "Prepend") return prepend(inserted_text(step["prepend"]));
  if (type == "Strip") return strip(step["strip_left"].bool_or(true), step["strip_right"].bool_or(true));
  step.reject_type();
}

}  // namespace

Normalizer::Normalizer(const Field& component) {
  for (const Field& step : steps_of(component, "normalizers")) steps_.push_back(read_step(step));
}

MarkedText Normalizer::normalize(MarkedText text) const {
  const size_t given_bytes = text.text.size();
  for (const Step& step : steps_) {
    Rewriter out(text);
    step(text.text, out);
    text = out.finish();
    check_growth("normalizer", given_bytes, text.text.size());
  }
  return text;
}

MarkedText repair(const MarkedText& text) {
  const std::string_view bytes = text.text;
  Rewriter out(text);
  for (size_t at = 0; (at += valid_utf8_prefix(bytes.substr(at))) < bytes.size();) {
    const size_t end = at + decode_utf8(bytes.substr(at)).length;
    out.replace(at, end, "\uFFFD");
    at = end;
  }
  return out.finish();
}

}  // namespace treadle::tokenizer
