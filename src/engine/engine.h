#pragma once

#include <optional>

#include "engine/runner.h"
#include "engine/scheduler.h"

namespace treadle {

struct EngineSettings {
  SchedulerLimits scheduler;
  MemoryLimits memory;
  /// Queues each step before reading the last one's tokens, so that a device never waits for the host.
  bool run_ahead = false;
};

struct EngineCounts {
  uint64_t steps = 0;
  uint64_t prompt_tokens = 0;
  uint64_t reused_tokens = 0;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t generated_tokens = 0;
};

/// Continuous batching: jobs join and leave at any step. It has no thread of its own, and one thread at a
/// time may use it.
class Engine {
 public:
  Engine(Backend& backend, const LoadedNetwork& model, const EngineSettings& settings);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// The job must be valid for the model. The result serves to cancel it.
  std::weak_ptr<Sequence> submit(Job job);
  /// Keeps what has been computed for reuse. Does nothing to a job that has ended.
  void cancel(const std::weak_ptr<Sequence>& handle);
  void cancel_all();

  bool idle() const {
    return scheduler_.running().empty() && scheduler_.waiting().empty() && !cache_.writing();
  }
  /// Runs one forward pass over whatever is due. A failure ends the job that causes it and no other.
  void step();

  KvCache& cache() { return cache_; }
  const Scheduler& scheduler() const { return scheduler_; }
  const EngineCounts& counts() const { return counts_; }

 private:
  void run(const std::vector<PlannedSpan>& spans);
  void score_prompt(const SharedSequence& sequence, int first_row, int past, int rows);
  void report_prefill(const SharedSequence& sequence);
  void show_logits(const SharedSequence& sequence, int length, const Tensor& row);
  void start_drawing(std::vector<SharedSequence> sequences, const Tensor& logits);
  void collect_tokens();
  void recover(const std::vector<PlannedSpan>& spans, const Error& error);
  /// Runs a call to a sequence's listener, and fails the sequence if it throws.
  void guarded(const SharedSequence& sequence, FunctionRef<void()> call);
  void end(const SharedSequence& sequence, JobEnd how, const Error* error = nullptr);

  Backend& backend_;
  bool run_ahead_;
  Runner runner_;
  Buffer sampled_;
  KvCache cache_;
  Scheduler scheduler_;
  std::vector<SharedSequence> drawing_;  ///< Whose tokens the back end is drawing, in row order.
  EngineCounts counts_;
};

}  // namespace treadle
