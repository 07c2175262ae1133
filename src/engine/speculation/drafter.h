#pragma once

#include "engine/decoding.h"

namespace treadle {

/// With its anchor, a round's span is still short enough to be replayed.
constexpr int kMostDrafts = kMaxReplaySpanRows - 1;

/// What a drafter could do for a sequence now.
struct Offer {
  static constexpr int kGrades = 4;

  int drafts = 0;
  int grade = 0;  ///< Offers of one grade are about equally good, and their acceptance is counted together.
  double prior = 0.65;  ///< The share of them that is likely to be accepted, before any has been tried.
};

/// Guesses the tokens that follow a sequence's last one, its anchor. No guess can change what is generated.
class Drafter {
 public:
  Drafter() = default;
  Drafter(const Drafter&) = delete;
  Drafter& operator=(const Drafter&) = delete;
  virtual ~Drafter() = default;

  /// Is asked before every step, so it has to be cheap. The anchor may still be on the device.
  virtual Offer offer(const Sequence& sequence) = 0;
  /// Follows an offer that is taken up. False if it needs more steps or more memory first.
  virtual bool get_ready(const Sequence& /*sequence*/, int /*drafts*/) { return true; }
  /// Appends the proposed number of tokens to each input, without waiting for the device. The turns come in
  /// falling order of that number.
  virtual void draft(Turns turns) = 0;
  /// As in a Decoding, for all turns.
  virtual void observe(Turns /*turns*/) {}
  /// As in a Decoding. If it throws, it must have forgotten the sequence all the same.
  virtual void leave(const Sequence& sequence, bool sound) = 0;
};

/// Chooses the likeliest tokens of a round's passes, and leaves them in the back end's memory.
class DraftPicker {
 public:
  explicit DraftPicker(const DecodingTools& tools)
      : tools_(tools), next_(kMaxReplaySpanRows * tools.settings.scheduler.sequences) {}

  /// The rows go to the turns in order, as many to each as its span in `spans` had outputs.
  void pick(const Tensor& logits, const int32_t* token_map, std::span<const SpanInput> spans, Turns turns) {
    const std::vector<SampleRow> greedy(logits.rows);
    tools_.backend.sample({logits, greedy, tools_.chosen + next_, token_map});
    for (size_t index = 0; index < spans.size(); ++index) {
      for (int row = 0; row < spans[index].outputs; ++row) turns[index]->input.tokens.push_back(~next_++);
    }
  }

 private:
  const DecodingTools& tools_;
  int next_;  ///< The places before the first are the target's.
};

/// Those of a round's turns that want more than `drafts`.
inline Turns deeper_than(Turns turns, int drafts) {
  return turns.first(std::ranges::count_if(turns, [&](const Turn* turn) { return turn->proposed > drafts; }));
}

std::unique_ptr<Drafter> make_lookup_drafter();
std::unique_ptr<Drafter> make_feature_drafter(const DecodingTools& tools);
std::unique_ptr<Drafter> make_model_drafter(const DecodingTools& tools);

}  // namespace treadle
