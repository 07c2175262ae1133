#pragma once

#include "text/reply/answer_parser.h"

namespace treadle {

/// Divides a model's output into reasoning, text and tool calls. It works a byte at a time, so the result
/// does not depend on how the output is cut.
class ReplyParser {
 public:
  ReplyParser(ReplySyntax syntax, std::vector<std::string> stops);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  /// Takes the whole characters that one token adds, which may be none.
  void push(std::string_view text, ReplyDelta& delta);
  /// Takes a last text of no token's, and releases what was held back. The end is deliberate if the model
  /// chose it.
  void finish(std::string_view text, bool is_deliberate, ReplyDelta& delta);

  const ReplySyntax& syntax() const { return syntax_; }
  const AnswerParser& answer() const { return answer_; }
  bool in_reasoning() const { return in_reasoning_; }
  /// The tokens so far that held some reasoning, or part of its delimiters.
  int reasoning_tokens() const { return reasoning_tokens_; }
  bool has_only_complete_calls() const { return recovered_calls_ || answer_.has_only_complete_calls(); }

 private:
  /// What may be tool calls at the end of the reasoning.
  struct Suspect {
    AnswerParser parser;
    std::string text;
    ReplyDelta found;
  };

  /// Returns whether any of the text was reasoning.
  bool read(std::string_view text, ReplyDelta& delta);
  void read_answer(char byte, ReplyDelta& delta);
  void read_reasoning(char byte, ReplyDelta& delta);
  void watch_for_calls(char byte, ReplyDelta& delta);
  void add_reasoning(std::string_view text, ReplyDelta& delta);
  void add_answer(std::string_view text, ReplyDelta& delta);
  bool suspect_holds_only_calls() const;
  void release_suspect(ReplyDelta& delta);

  ReplySyntax syntax_;
  AnswerParser answer_;
  bool in_reasoning_;
  bool after_delimiter_;   ///< Line breaks are dropped here.
  std::string delimiter_;  ///< Possibly the start of one.
  std::string breaks_;     ///< Held, since the reasoning may end after them.
  std::optional<Suspect> suspect_;
  bool recovered_calls_ = false;
  int tokens_ = 0;
  int first_uncounted_token_ = 1;
  int reasoning_tokens_ = 0;
};

}  // namespace treadle
