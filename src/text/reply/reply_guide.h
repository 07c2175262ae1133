#pragma once

#include <deque>
#include <functional>

#include "text/grammar/matcher.h"
#include "text/reply/marker_gate.h"
#include "text/reply/reply_parser.h"
#include "treadle/request.h"

namespace treadle {

/// What a reply is held to.
struct ReplyRules {
  int reasoning_budget = -1;
  ToolChoice tool_choice;
  std::function<Rule(GrammarBuilder&)> answer_format;  ///< If set, makes the rule for the answer's text.
  std::string_view answer_format_name;                 ///< For errors.
};

/// What a guide needs of its model.
struct GuideVocabulary {
  const Tokenizer& tokenizer;
  int32_t size;  ///< The width of the logits.
  std::vector<int32_t> end_tokens;
  bool opens_text;  ///< As in Matcher.
};

using GrammarMaker = FunctionRef<std::shared_ptr<const Grammar>()>;
/// Gives the maker's grammar, perhaps from a cache, and the model's index of tokens.
using GrammarSource =
    FunctionRef<std::pair<std::shared_ptr<const Grammar>, std::shared_ptr<const TokenIndex>>(GrammarMaker)>;

/// Says which tokens may come next in a reply. Reasoning is free until its budget is spent. An answer with a
/// format, or one that must be calls, follows a grammar from its start. Any other is free until it opens a
/// call, and follows one from there if a tool is strict.
class ReplyGuide {
 public:
  /// Checks the rules, and narrows the syntax to what they leave possible.
  ReplyGuide(ReplySyntax& syntax, const ReplyRules& rules, GuideVocabulary vocabulary, GrammarSource source);

  /// A bit for each token, valid until the next call; empty for all. `parser` has read the tokens so far.
  std::span<const uint32_t> allowed(const ReplyParser& parser);
  /// What `allowed` will give after each of the tokens in turn, up to one that is forbidden. It may be wrong
  /// around markers and where the budget runs out.
  std::vector<std::vector<uint32_t>> guess_masks(std::span<const int32_t> tokens, const ReplyParser& parser);
  /// Takes a token that `parser` has just read.
  void accept(int32_t token, const ReplyParser& parser);
  /// No token can follow.
  bool finished() const { return matcher_ && matcher_->finished(); }

 private:
  struct Gate {
    MarkerGate marker;
    std::string lead;               ///< The markup that the grammar has before what lies behind the gate.
    std::optional<Matcher> behind;  ///< Made when it is first needed.
    bool ends_reasoning = false;
  };

  void plan_budget(const ReplySyntax& syntax, bool is_answer_free);
  std::shared_ptr<const Grammar> answer_grammar(const ReplySyntax& syntax, const ReplyRules& rules) const;
  std::shared_ptr<const Grammar> call_grammar(const ReplySyntax& syntax) const;
  void add_call_gates(const ReplySyntax& syntax);
  bool is_watched(const Gate& gate) const;
  bool lets_through(Gate& gate, std::string_view beyond);
  Matcher& matcher_behind(Gate& gate);
  Matcher new_matcher(bool opens_text) const;
  void forbid(int32_t token);

  GuideVocabulary vocabulary_;
  int budget_;
  std::vector<int32_t> closing_;  ///< The tokens that end the reasoning.
  std::deque<int32_t> forced_;
  std::optional<MarkerGate> reopening_;  ///< Shut once the reasoning has been cut. A grammar needs none.
  bool was_cut_ = false;

  std::shared_ptr<const Grammar> grammar_;  ///< Without one, the gates of calls are shut.
  std::shared_ptr<const TokenIndex> index_;
  bool needs_answer_ = false;
  std::optional<Matcher> matcher_;
  std::vector<Gate> gates_;

  bool in_reasoning_;
  bool at_start_;
  std::string tail_;  ///< The latest bytes of the reply.
  std::vector<uint32_t> mask_;
};

}  // namespace treadle
