#pragma once

#include "engine/sequence.h"

namespace treadle {

/// How the tokens after a sequence's next one will be drawn, should its drafts be right. With this a device
/// draws all of a round's rows at once, and the host waits only for the verdict.
class Foresight {
 public:
  Foresight() = default;
  /// The drafts' values matter only if the sequence `depends_on_tokens`. It may foresee fewer rows than there
  /// are drafts.
  Foresight(const Sequence& sequence, std::span<const int32_t> drafts);

  static bool depends_on_tokens(const Sequence& sequence) {
    return sequence.sampler.has_penalties() || sequence.job.listener->may_mask();
  }

  int rows() const { return rows_; }
  /// For the token after `index` + 1 drafts, given the row of the next one. It points into both.
  SampleRow row(int index, SampleRow next) const;
  /// Penalties are foreseen exactly, but masks are guesses.
  bool guessed_mask(int index, std::span<const uint32_t> allowed) const;

 private:
  int rows_ = 0;
  std::vector<std::vector<LogitAdjustment>> adjustments_;  // Empty without penalties.
  std::vector<std::vector<uint32_t>> masks_;               // Empty if there can be none.
};

}  // namespace treadle
