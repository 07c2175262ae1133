#pragma once

#include <map>
#include <span>
#include <vector>

#include "text/grammar/nodes.h"

namespace treadle::grammar {

/// Names a set of parser stacks. Equal sets have equal names.
using StackSet = int32_t;

/// The top of some stacks: a place in a rule, and what to go on with once the rule is done.
struct Frame {
  static constexpr Rule kEnd = -1;

  Rule rule = kEnd;
  Cursor at;  ///< Of a sequence or a repeat, only the count of parts that are done.
  StackSet below = 0;

  auto operator<=>(const Frame&) const = default;
};

/// All the ways in which a grammar can have read an output. Stacks with the same top share one frame, so
/// that ambiguity does not multiply them. In a *settled* set, each top is a lexeme, a token or the end.
class Stacks {
 public:
  static constexpr StackSet kNone = 0;

  explicit Stacks(const Grammar& grammar) : grammar_(grammar) { name({}); }

  StackSet start(Budget& budget);
  /// These take and give settled sets.
  StackSet after_text(StackSet set, std::string_view bytes, Budget& budget);
  StackSet after_token(StackSet set, int32_t token, std::optional<std::string_view> bytes, Budget& budget);
  /// The settled set that follows when a frame's rule is done.
  StackSet after(const Frame& frame, Budget& budget);

  std::span<const Frame> frames(StackSet set) const { return *sets_[set].frames; }
  bool may_end(StackSet set) const { return set != kNone && frames(set)[0].rule == Frame::kEnd; }
  /// All frames but the end.
  std::span<const Frame> readers(StackSet set) const { return frames(set).subspan(may_end(set) ? 1 : 0); }
  /// Null if the frame awaits a token.
  const Lexeme* lexeme_of(const Frame& frame) const {
    const Node& node = grammar_.nodes[frame.rule];
    return node.kind == Node::Kind::lexeme ? &grammar_.lexemes[node.id] : nullptr;
  }
  int32_t token_of(const Frame& frame) const { return grammar_.nodes[frame.rule].id; }

 private:
  struct Entry {
    const std::vector<Frame>* frames;
    StackSet settled = kNone;
  };

  std::vector<Frame> copy_of(StackSet set) const { return *sets_[set].frames; }
  StackSet name(std::vector<Frame> frames);
  /// Joins the frames that differ only in what lies below.
  std::vector<Frame> merge(std::vector<Frame> tops, Budget& budget);
  StackSet settle(std::vector<Frame> pending, Budget& budget);
  /// Adds the parts with which a frame's rule can go on, and returns whether it may be done instead.
  bool expand(const Frame& frame, std::vector<Frame>& pending);
  void enter(Rule rule, StackSet below, std::vector<Frame>& pending) const;

  const Grammar& grammar_;
  std::map<std::vector<Frame>, StackSet> names_;
  std::vector<Entry> sets_;
};

}  // namespace treadle::grammar
