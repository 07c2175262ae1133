#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/grammar.h"

namespace treadle {

class TokenIndex;

/// Follows one output through a grammar, and says which tokens may come next. It can start anywhere in a
/// reply: when the answer begins, or after a tool call's trigger.
class Matcher {
 public:
  /// `end_tokens` are allowed exactly where the grammar may end. `opens_text` says that the first token is
  /// read as Tokenizer::opening_bytes_of gives it.
  Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> tokens,
          std::vector<int32_t> end_tokens, bool opens_text = false);
  Matcher(Matcher&& other) noexcept;
  Matcher& operator=(Matcher&& other) noexcept;
  ~Matcher();

  /// A bit for each token, as SampleRow::allowed has it, valid until the next call. Throws if there is none.
  std::span<const uint32_t> allowed();

  /// Takes one step. Returns false and changes nothing if the token is not allowed.
  bool accept(int32_t token);
  /// As above for bytes, such as those that followed a trigger within its token.
  bool accept_text(std::string_view bytes);
  /// Undoes so many steps.
  void roll_back(size_t steps);

  /// Whether the output so far is complete.
  bool may_end() const;
  /// Whether no token can follow, not even an end token.
  bool finished() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
