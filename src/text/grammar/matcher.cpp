#include "text/grammar/matcher.h"

#include <algorithm>
#include <set>

#include "text/grammar/stacks.h"
#include "text/grammar/token_index.h"

namespace treadle {

using grammar::Budget;
using grammar::Cursor;
using grammar::Frame;
using grammar::Lexeme;
using grammar::Stacks;
using grammar::StackSet;

namespace {

constexpr size_t kCachedMasks = 32;
/// A mask that took fewer steps is made again, since that costs less than keeping it.
constexpr size_t kStepsWorthCaching = 2000;

/// Finds the tokens that can follow a set of stacks. Within a lexeme only a cursor moves; stacks come into
/// play where a lexeme ends in the middle of a token.
class MaskWalk {
 public:
  MaskWalk(Stacks& stacks, const TokenIndex& tokens, TokenMask& mask)
      : stacks_(stacks), tokens_(tokens), mask_(mask), cursors_(tokens.longest_token() + 1) {}

  /// Returns the number of trie nodes that it visited.
  size_t run(StackSet set) {
    for (const Frame& frame : stacks_.readers(set)) {
      if (stacks_.lexeme_of(frame) != nullptr) walk(frame, take_slice(frame).data());
    }
    while (!pending_.empty()) {
      const auto [next, node] = pending_.back();
      pending_.pop_back();
      for (const Frame& frame : stacks_.readers(next)) {
        if (stacks_.lexeme_of(frame) != nullptr) walk(frame, node);
      }
    }
    for (const auto& [twin, token] : tokens_.twins()) {
      if (has_bit(mask_, token)) set_bit(mask_, twin);
    }
    return steps_;
  }

 private:
  using Place = std::pair<StackSet, const TokenIndex::Node*>;

  bool has_lexeme(StackSet set) const {
    return std::ranges::any_of(stacks_.readers(set),
                               [&](const Frame& frame) { return stacks_.lexeme_of(frame) != nullptr; });
  }

  /// Allows what tokens it can without a walk, and returns the others.
  const TokenIndex::Trie& take_slice(const Frame& frame) {
    const Lexeme& lexeme = *stacks_.lexeme_of(frame);
    for (const TokenIndex::Slice& slice : tokens_.slices()) {
      const int length =
          lexeme.longest_run(frame.at, slice.characters, TokenIndex::kLongestRun, budget_).value_or(0);
      if (length == 0) continue;
      // A longer run might go on into whatever follows the lexeme.
      if (length < TokenIndex::kLongestRun && !lexeme.quoted() && has_lexeme(stacks_.after(frame, budget_)))
        continue;
      const uint32_t* runs = slice.up_to_length[length].data();
      uint32_t* mask = mask_.data();
      const size_t words = mask_.size();
#pragma omp simd
      for (size_t word = 0; word < words; ++word) mask[word] |= runs[word];
      return lexeme.quoted() && !slice.others_in_quotes.empty() ? slice.others_in_quotes : slice.others;
    }
    return tokens_.trie();
  }

  void walk(const Frame& frame, const TokenIndex::Node* root) {
    const Lexeme& lexeme = *stacks_.lexeme_of(frame);
    StackSet next = Stacks::kNone;
    bool next_reads = false;
    size_t steps = 0;
    cursors_[root->depth] = frame.at;
    for (const TokenIndex::Node* node = root + 1; node < root + root->size; ++steps) {
      Cursor cursor = cursors_[node->depth - 1];
      if (!lexeme.step(cursor, node->byte)) {
        node += node->size;
        continue;
      }
      cursors_[node->depth] = cursor;
      if (node->token >= 0) set_bit(mask_, node->token);
      if (node->size > 1 && lexeme.may_end(cursor)) {
        if (next == Stacks::kNone) {
          next = stacks_.after(frame, budget_);
          next_reads = has_lexeme(next);
        }
        if (next_reads) go_on(next, node);
      }
      ++node;
    }
    steps_ += steps;
    budget_.spend(4 * (steps + 1));
  }

  void go_on(StackSet next, const TokenIndex::Node* node) {
    // Only a choice of ways can lead to the same place twice, and it is not worth looking before there are
    // many.
    if (++handovers_ < kUncheckedHandovers || seen_.emplace(next, node).second)
      pending_.emplace_back(next, node);
  }

  static constexpr size_t kUncheckedHandovers = 20'000;

  Stacks& stacks_;
  const TokenIndex& tokens_;
  TokenMask& mask_;
  std::vector<Cursor> cursors_;  // By depth in the trie.
  std::vector<Place> pending_;
  std::set<Place> seen_;
  size_t handovers_ = 0;
  size_t steps_ = 0;
  Budget budget_;
};

/// Says what the budget's complaint is about.
template <typename Work>
auto explained(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind(), "the output format: {}", error.what());
  }
}

}  // namespace

struct Matcher::State {
  std::shared_ptr<const Grammar> grammar;
  std::shared_ptr<const TokenIndex> tokens;
  std::vector<int32_t> end_tokens;
  bool opens_text;
  Stacks stacks{*grammar};
  std::vector<StackSet> history;  ///< After an end token comes the empty set.
  TokenMask mask;
  std::map<std::vector<Frame>, TokenMask> cached;

  bool is_opening() const { return opens_text && history.size() == 1 && tokens->opening() != nullptr; }

  void allow_text(StackSet set) {
    std::vector<Frame> key;
    for (Frame frame : stacks.readers(set)) {
      const Lexeme* lexeme = stacks.lexeme_of(frame);
      if (lexeme == nullptr) continue;
      frame.at = lexeme->representative(frame.at, tokens->longest_token());
      key.push_back(frame);
    }
    if (const auto found = cached.find(key); found != cached.end()) {
      mask = found->second;
      return;
    }
    mask.assign(tokens->mask_words(), 0);
    if (MaskWalk(stacks, *tokens, mask).run(set) < kStepsWorthCaching) return;
    if (cached.size() == kCachedMasks) cached.clear();
    cached.emplace(std::move(key), mask);
  }

  void allow_opening_text(StackSet set) {
    const TokenIndex& opening = *tokens->opening();
    mask.assign(tokens->mask_words(), 0);
    MaskWalk(stacks, opening, mask).run(set);
    for (const int32_t token : tokens->vanishing()) set_bit(mask, token);
  }

  void make_mask() {
    const StackSet set = history.back();
    is_opening() ? allow_opening_text(set) : allow_text(set);
    for (const int32_t token : end_tokens)
      stacks.may_end(set) ? set_bit(mask, token) : clear_bit(mask, token);
    for (const Frame& frame : stacks.readers(set)) {
      if (stacks.lexeme_of(frame) == nullptr && stacks.token_of(frame) < tokens->size())
        set_bit(mask, stacks.token_of(frame));
    }
  }

  bool push(StackSet set) {
    if (set != Stacks::kNone) history.push_back(set);
    return set != Stacks::kNone;
  }
};

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> tokens,
                 std::vector<int32_t> end_tokens, bool opens_text)
    : state_(new State{std::move(grammar), std::move(tokens), std::move(end_tokens), opens_text}) {
  std::erase_if(state_->end_tokens, [&](int32_t token) { return token >= state_->tokens->size(); });
  Budget budget;
  state_->push(explained([&] { return state_->stacks.start(budget); }));
}

Matcher::Matcher(Matcher&& other) noexcept = default;
Matcher& Matcher::operator=(Matcher&& other) noexcept = default;
Matcher::~Matcher() = default;

std::span<const uint32_t> Matcher::allowed() {
  explained([&] { state_->make_mask(); });
  if (std::ranges::all_of(state_->mask, [](uint32_t word) { return word == 0; }))
    fail("no token of the model's vocabulary can continue the output in the required format");
  return state_->mask;
}

bool Matcher::accept(int32_t token) {
  State& state = *state_;
  if (token < 0 || token >= state.tokens->size()) return false;
  const bool is_end = std::ranges::find(state.end_tokens, token) != state.end_tokens.end();
  std::optional<std::string_view> text;
  if (!is_end && !state.tokens->text_of(token).empty())
    text = (state.is_opening() ? *state.tokens->opening() : *state.tokens).text_of(token);
  Budget budget;
  if (state.push(
          explained([&] { return state.stacks.after_token(state.history.back(), token, text, budget); })))
    return true;
  if (!is_end || !may_end()) return false;
  state.history.push_back(Stacks::kNone);
  return true;
}

bool Matcher::accept_text(std::string_view bytes) {
  Budget budget;
  return state_->push(
      explained([&] { return state_->stacks.after_text(state_->history.back(), bytes, budget); }));
}

void Matcher::roll_back(size_t steps) {
  std::vector<StackSet>& history = state_->history;
  if (steps >= history.size())
    fail(ErrorKind::internal, "cannot undo {} steps of a grammar that has taken {}", steps,
         history.size() - 1);
  history.resize(history.size() - steps);
}

bool Matcher::may_end() const {
  return state_->history.back() == Stacks::kNone || state_->stacks.may_end(state_->history.back());
}

bool Matcher::finished() const {
  const StackSet set = state_->history.back();
  return set == Stacks::kNone || (state_->stacks.readers(set).empty() && state_->end_tokens.empty());
}

}  // namespace treadle
