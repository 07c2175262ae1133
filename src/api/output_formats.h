#pragma once

#include <list>
#include <mutex>

#include "core/function_ref.h"
#include "text/grammar/grammar.h"
#include "treadle/request.h"

namespace treadle {

class TokenIndex;
class Tokenizer;

/// The rule for an answer in a format, from its first byte to its last.
Rule add_format(GrammarBuilder& builder, const OutputFormat& format);

/// For errors.
std::string_view name_of(const OutputFormat& format);

/// What a model's requests share in order to constrain their output. Its work is done on the calling thread,
/// which is the submitting one, and any number may call at once.
class OutputFormats {
 public:
  /// Built on the first call. `vocabulary` is the width of the logits.
  std::shared_ptr<const TokenIndex> tokens(const Tokenizer& tokenizer, int vocabulary);
  /// Remembers the grammars that were used last. `context` is whatever else the maker's result depends on.
  std::shared_ptr<const Grammar> grammar(const OutputFormat& format, const std::string& context,
                                         FunctionRef<std::shared_ptr<const Grammar>()> make);

 private:
  struct Entry {
    OutputFormat format;
    std::string context;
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
