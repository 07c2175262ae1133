#include "api/output_formats.h"

#include <algorithm>

#include "core/error.h"
#include "text/grammar/token_index.h"

namespace treadle {
namespace {

using Kind = OutputFormat::Kind;

constexpr size_t kCachedGrammars = 128;
constexpr size_t kCachedBytes = size_t{64} << 20;

size_t bytes_of(const OutputFormat& format) {
  size_t bytes = format.text.size();
  for (const std::string& choice : format.choices) bytes += sizeof(std::string) + choice.size();
  return bytes;
}

}  // namespace

std::string_view name_of(const OutputFormat& format) {
  return format.kind == Kind::regex ? "regex" : format.kind == Kind::choice ? "choice" : "schema";
}

Rule add_format(GrammarBuilder& builder, const OutputFormat& format) {
  if (format.kind != Kind::json_schema && format.kind != Kind::regex && !format.text.empty())
    fail("an output format's text needs the kind json_schema or regex");
  if (format.kind != Kind::choice && !format.choices.empty())
    fail("an output format's choices need the kind choice");
  if (format.kind == Kind::text) return builder.any_text();
  if (format.kind == Kind::json_object) return builder.json(Json::object({{"type", "object"}}));
  if (format.kind == Kind::json_schema) return builder.json(Json::parse(format.text, "schema"));
  try {
    if (format.kind == Kind::regex) return builder.regex(format.text);
    return builder.one_of({format.choices.begin(), format.choices.end()});
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name_of(format), error.what());
  }
}

std::shared_ptr<const TokenIndex> OutputFormats::tokens(const Tokenizer& tokenizer, int vocabulary) {
  const std::lock_guard lock(tokens_mutex_);
  if (!tokens_) tokens_ = std::make_shared<const TokenIndex>(tokenizer, vocabulary);
  return tokens_;
}

std::shared_ptr<const Grammar> OutputFormats::grammar(const OutputFormat& format, const std::string& context,
                                                      FunctionRef<std::shared_ptr<const Grammar>()> make) {
  const auto is_same = [&](const Entry& entry) { return entry.format == format && entry.context == context; };
  std::unique_lock lock(cache_mutex_);
  if (const auto found = std::ranges::find_if(cache_, is_same); found != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, found);
    return found->grammar;
  }
  lock.unlock();
  std::shared_ptr<const Grammar> grammar = make();
  lock.lock();
  cache_.push_front({format, context, grammar, bytes_of(format) + context.size() + memory_of(*grammar)});
  cached_bytes_ += cache_.front().bytes;
  while (cache_.size() > kCachedGrammars || (cached_bytes_ > kCachedBytes && cache_.size() > 1)) {
    cached_bytes_ -= cache_.back().bytes;
    cache_.pop_back();
  }
  return grammar;
}

}  // namespace treadle
