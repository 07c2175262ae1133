#pragma once

#include <deque>
#include <vector>

#include "engine/sequence.h"

namespace treadle {

struct SchedulerLimits {
  int sequences = 256;         ///< Running at once.
  int step_rows = 512;         ///< In a step.
  int shared_step_rows = 512;  ///< In a step that also has streams waiting for their next token.
};

struct PlannedSpan {
  SharedSequence sequence;
  int rows = 0;      ///< Known ones.
  int proposed = 0;  ///< After them.
};

/// Decides which sequences add how many rows to each step. It knows spans and bytes, not what tokens mean.
/// When memory is short it evicts, then makes new sequences wait, then pre-empts the youngest.
class Scheduler {
 public:
  struct Plan {
    std::vector<PlannedSpan> spans;  ///< Their pages are reserved.
    SharedSequence too_big;          ///< A sequence that cannot go on even with all the memory to itself.
  };

  Scheduler(KvCache& cache, const SchedulerLimits& limits) : cache_(cache), limits_(limits) {}

  void add(SharedSequence sequence) { waiting_.push_back(std::move(sequence)); }
  Plan plan();
  /// Records that a planned span's first `rows` rows are there to stay.
  void commit(Sequence& sequence, int rows);
  /// Takes a sequence out for good, leaving its pages for reuse if they are `sound`.
  void remove(const SharedSequence& sequence, bool sound);
  /// Sends a running sequence back to the head of the queue, to be computed again from what is cached.
  void requeue(const SharedSequence& sequence, bool sound);

  /// Does that to the youngest, to free its memory.
  SharedSequence preempt_youngest();

  const std::vector<SharedSequence>& running() const { return running_; }
  const std::deque<SharedSequence>& waiting() const { return waiting_; }
  uint64_t preemptions() const { return preemptions_; }

 private:
  void admit();
  bool should_wait_for_twin(const Sequence& sequence) const;
  size_t bytes_still_needed(const Sequence& sequence) const;
  void look_up(Sequence& sequence);
  void restore_from_disk();
  void plan_prefill(Plan& plan, std::vector<SharedSequence> readers, int budget);
  /// Returns the rows added, proposed ones included.
  int add_span(Plan& plan, const SharedSequence& sequence, int most_rows);
  SharedSequence preempt_youngest(Plan& plan);
  void publish(const Sequence& sequence, Milestone milestone);

  KvCache& cache_;
  SchedulerLimits limits_;
  std::vector<SharedSequence> running_;  ///< Oldest first.
  std::deque<SharedSequence> waiting_;
  uint64_t preemptions_ = 0;
};

}  // namespace treadle
