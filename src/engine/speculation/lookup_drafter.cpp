// Drafts what followed the last time that the sequence ended as it does now, which suits edits and
// quotations.

#include <unordered_map>

#include "engine/speculation/drafter.h"

namespace treadle {
namespace {

constexpr int kMostCandidates = 64;
constexpr int kLongestMatch = 32;

struct Grade {
  int length;  // Of the match, at least.
  double prior;
};
constexpr std::array<Grade, Offer::kGrades> kGrades = {{{2, 0.35}, {3, 0.5}, {5, 0.7}, {10, 0.9}}};

struct Match {
  int end = 0;  // Where the tokens that followed it begin.
  int length = 0;
};

/// Chains the places at which each pair of tokens ends, latest first.
class PairIndex {
 public:
  /// The longest earlier occurrence of the end of `tokens`, which may only have grown since the last call.
  const Match& find(std::span<const int32_t> tokens) {
    const int size = static_cast<int>(tokens.size());
    const int seen = static_cast<int>(earlier_.size()) - 1;
    if (size <= seen) return best_;
    for (int end = seen + 1; end <= size; ++end) {
      const uint64_t pair = uint64_t{static_cast<uint32_t>(tokens[end - 2])} << 32 | tokens[end - 1];
      earlier_.push_back(std::exchange(latest_[pair], end));
    }
    // A copy that is under way comes first: it wins ties, and common pairs cannot crowd it out.
    best_ = best_.end > 0 ? match_at(tokens, best_.end + size - seen) : Match{};
    int end = earlier_[size];
    for (int tried = 0; end > 0 && tried < kMostCandidates && best_.length < kLongestMatch; ++tried) {
      if (const Match match = match_at(tokens, end); match.length > best_.length) best_ = match;
      end = earlier_[end];
    }
    return best_;
  }

 private:
  static Match match_at(std::span<const int32_t> tokens, int end) {
    int length = 0;
    while (length < std::min(end, kLongestMatch) &&
           tokens[end - 1 - length] == tokens[tokens.size() - 1 - length])
      ++length;
    return length < kGrades[0].length ? Match{} : Match{end, length};
  }

  std::unordered_map<uint64_t, int> latest_;
  std::vector<int> earlier_ = {0, 0};  // For each end, the previous one of the same pair, or 0.
  Match best_;
};

class LookupDrafter : public Drafter {
 public:
  Offer offer(const Sequence& sequence) override {
    const int length = indexes_[&sequence].find(sequence.tokens).length;
    for (int grade = Offer::kGrades - 1; grade >= 0; --grade) {
      if (length >= kGrades[grade].length) return {kMostDrafts, grade, kGrades[grade].prior};
    }
    return {};
  }

  void draft(Turns turns) override {
    for (Turn* turn : turns) {
      const std::vector<int32_t>& tokens = turn->sequence->tokens;
      const int end = indexes_[turn->sequence.get()].find(tokens).end;
      // A match that is close behind repeats, and runs on into its own drafts.
      for (int index = 0; index < turn->proposed; ++index)
        turn->input.tokens.push_back(tokens[end + index % (tokens.size() - end)]);
    }
  }

  void leave(const Sequence& sequence, bool /*sound*/) override { indexes_.erase(&sequence); }

 private:
  std::unordered_map<const Sequence*, PairIndex> indexes_;
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() {
  return std::make_unique<LookupDrafter>();
}

}  // namespace treadle
