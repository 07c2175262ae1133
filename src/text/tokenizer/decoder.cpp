#include "text/tokenizer/decoder.h"

#include <charconv>

#include "core/utf8.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace treadle::tokenizer {
namespace {

using Step = Decoder::Step;

void replace_all(std::string& token, const Pattern& pattern, std::string_view content) {
  if (valid_utf8_prefix(token) != token.size()) return;
  std::string result;
  size_t copied = 0;
  pattern.for_each_match(token, [&](size_t begin, size_t end) {
    result.append(token, copied, begin - copied).append(content);
    copied = end;
  });
  token.replace(0, copied, result);
}

void join_with_space(std::string& token, bool opens_text) {
  if (!opens_text) token.insert(0, 1, ' ');
}

void byte_level(std::string& token, bool /*opens_text*/) {
  if (auto bytes = from_byte_alphabet(token)) token = std::move(*bytes);
}

void byte_fallback(std::string& token, bool /*opens_text*/) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5])
    token.assign(1, static_cast<char>(byte));
}

Step replace(const Field& step, bool fused) {
  const std::string text = step["pattern"]["String"].string_or("");
  const bool one_character = !text.empty() && decode_utf8(text).length == std::ssize(text);
  if (fused && !one_character)
    step["pattern"].reject("only a single character can be replaced once tokens are fused");
  return [pattern = Pattern::read(step["pattern"]), content = inserted_text(step["content"])](
             std::string& token, bool) { replace_all(token, pattern, content); };
}

Step metaspace(const Field& step, bool fused) {
  if (fused) step.reject("Metaspace is not supported once tokens are fused");
  const Metaspace settings(step);
  return [pattern = Pattern::literal(settings.replacement),
          prepended = settings.prepend != Metaspace::Prepend::never](std::string& token, bool opens_text) {
    replace_all(token, pattern, opens_text && prepended ? "" : " ");
  };
}

/// Strips each token or, once they are fused, the text as a whole.
Step strip(const Field& step, bool fused) {
  const std::string& content = step["content"].string();
  if (content.empty()) step["content"].reject("expected a character");
  const int32_t start = step["start"].count();
  const int32_t stop = step["stop"].count();
  if (fused && (start > 1 || stop > 0))
    step.reject("only one leading character can be stripped once tokens are fused");
  return [content, start, stop, fused](std::string& token, bool opens_text) {
    if (fused && !opens_text) return;
    for (int32_t i = 0; i < start && token.starts_with(content); ++i) token.erase(0, content.size());
    for (int32_t i = 0; i < stop && token.ends_with(content); ++i)
      token.resize(token.size() - content.size());
  };
}

Step read_step(const Field& step, bool fused) {
  const std::string& type = step.type();
  if (type == "ByteLevel") return byte_level;
  if (type == "ByteFallback") return byte_fallback;
  if (type == "Replace") return replace(step, fused);
  if (type == "Metaspace") return metaspace(step, fused);
  if (type == "Strip") return strip(step, fused);
  step.reject_type();
}

}  // namespace

Decoder::Decoder(const Field& component) {
  if (component.is_null()) steps_.emplace_back(join_with_space);
  bool fused = false;
  for (const Field& step : steps_of(component, "decoders")) {
    if (step.type() != "Fuse") steps_.push_back(read_step(step, fused));
    fused = fused || step.type() == "Fuse" || step.type() == "ByteLevel";
  }
}

std::string Decoder::bytes_of(std::string_view token, bool opens_text) const {
  std::string bytes(token);
  for (const Step& step : steps_) {
    step(bytes, opens_text);
    check_growth("decoder", token.size(), bytes.size());
  }
  return bytes;
}

}  // namespace treadle::tokenizer
