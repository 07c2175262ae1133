#pragma once

#include "engine/delivery.h"
#include "models/speech/codec.h"

namespace treadle {

/// Gathers the frames of all speaking sequences, and turns them into sound a batch at a time.
class Vocoder {
 public:
  Vocoder(Backend& backend, Codec& codec, Delivery& delivery)
      : backend_(backend), codec_(codec), delivery_(delivery) {}

  void add(const SharedSequence& sequence, std::span<const int32_t> frame);
  /// Ends a sequence so, once all of its sound has been delivered.
  void close(const SharedSequence& sequence, JobEnd how) { backlog_of(sequence).end = how; }

  /// Queues the codec for the frames that are due. The last batch must have been delivered.
  void start();
  /// Waits for that, and hands the sound to the listeners.
  void deliver();

 private:
  struct Backlog {
    SharedSequence sequence;
    std::vector<int32_t> codes;
    std::optional<JobEnd> end;
  };

  Backlog& backlog_of(const SharedSequence& sequence);
  int frames_in(const Backlog& backlog) const;
  void choose_batch();
  /// Fails the whole batch if `work` throws, as the codec's memory of its sounds is then lost.
  void for_batch(FunctionRef<void()> work);

  Backend& backend_;
  Codec& codec_;
  Delivery& delivery_;
  std::vector<Backlog> waiting_;
  std::vector<Backlog> batch_;
  Pending<float> samples_;
};

}  // namespace treadle
