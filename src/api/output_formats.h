#pragma once

#include <list>
#include <mutex>

#include "text/grammar/grammar.h"
#include "treadle/request.h"

namespace treadle {

class TokenIndex;
class Tokenizer;

/// The rule for an answer in a format, from its first byte to its last.
Rule add_format(GrammarBuilder& builder, const OutputFormat& format);

/// What a model's requests share in order to constrain their output. Its work is done on the calling thread,
/// which is the submitting one, and any number may call at once.
class OutputFormats {
 public:
  /// Built on the first call. `vocabulary` is the width of the logits.
  std::shared_ptr<const TokenIndex> tokens(const Tokenizer& tokenizer, int vocabulary);
  /// Remembers the formats that were used last.
  std::shared_ptr<const Grammar> grammar(const OutputFormat& format);

 private:
  struct Entry {
    OutputFormat format;
    std::shared_ptr<const Grammar> grammar;
    size_t bytes;
  };

  std::mutex tokens_mutex_;
  std::shared_ptr<const TokenIndex> tokens_;
  std::mutex cache_mutex_;
  std::list<Entry> cache_;  // The latest comes first.
  size_t cached_bytes_ = 0;
};

}  // namespace treadle
