#pragma once

#include "core/function_ref.h"
#include "engine/scheduler.h"

namespace treadle {

struct EngineCounts {
  uint64_t steps = 0;
  uint64_t prompt_tokens = 0;
  uint64_t reused_tokens = 0;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t generated_tokens = 0;
  uint64_t draft_rounds = 0;
  uint64_t drafted_tokens = 0;
  uint64_t accepted_drafts = 0;
  uint64_t images = 0;  ///< In the jobs submitted, as are the clips.
  uint64_t clips = 0;
  uint64_t encoded_items = 0;
  uint64_t encoder_cache_hits = 0;
  uint64_t failures = 0;  ///< Jobs that failed for another reason than their input or their size.
};

/// Hands results to the listeners of sequences, and ends them. A sequence that has ended hears nothing more,
/// but keeps its memory until `release_ended`, so that a step can finish what it has begun.
class Delivery {
 public:
  Delivery(Backend& backend, Scheduler& scheduler, EngineCounts& counts)
      : backend_(backend), scheduler_(scheduler), counts_(counts) {}

  /// Runs a call to a sequence's listener, and fails the sequence if it throws.
  void guarded(const SharedSequence& sequence, FunctionRef<void()> call);
  /// Appends a token with its key, and ends the sequence if it is the last.
  void deliver(const SharedSequence& sequence, const Sample& sample, int32_t key);
  void deliver(const SharedSequence& sequence, const Sample& sample) {
    deliver(sequence, sample, sample.chosen.token);
  }
  /// Lets a listener that wants them see and change the logits for the token after the first `length`.
  void show_logits(const SharedSequence& sequence, int length, const Tensor& row);

  void end(const SharedSequence& sequence, JobEnd how, std::optional<Error> error = {});
  /// Unless they are `sound`, nothing of their caches is kept.
  void release_ended(bool sound = true);

 private:
  struct Ending {
    SharedSequence sequence;
    JobEnd how;
    std::optional<Error> error;
  };

  Backend& backend_;
  Scheduler& scheduler_;
  EngineCounts& counts_;
  std::deque<Ending> endings_;
};

/// Throws if the logits behind a sample were not numbers.
void check_finite(const Sample& sample);

}  // namespace treadle
