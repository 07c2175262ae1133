#pragma once

#include "engine/decoding.h"
#include "engine/media_stage.h"

namespace treadle {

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
  void collect();
  void account_for_prompt(const Turn& turn);
  void score_prompt(const Turn& turn);
  void recover(const std::vector<PlannedSpan>& spans, const Error& error);

  Backend& backend_;
  EngineSettings settings_;
  EngineCounts counts_;
  Runner runner_;
  Buffer chosen_;
  KvCache cache_;
  Scheduler scheduler_;
  Delivery delivery_;
  MediaStage media_;
  std::vector<std::unique_ptr<Decoding>> decodings_;
};

}  // namespace treadle
