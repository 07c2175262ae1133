#pragma once

#include "backend/backend.h"
#include "backend/cuda/device.h"
#include "backend/cuda/upload_ring.h"

namespace treadle::cuda {

/// The host's side of sampling: brings rows' settings to the GPU, and their results back.
class Sampler {
 public:
  Sampler(Backend& memory, Device& device, UploadRing& uploads)
      : memory_(memory), device_(device), uploads_(uploads) {}

  void queue(const SampleOp& op);
  std::span<const Sample> results();
  /// A second stream has the driver call `late.complete` and uploads the rows, while the first goes on with
  /// the work that is queued before the draws.
  std::span<const Sample> run(const SampleOp& op, const LateSettings& late);

 private:
  struct Completion;

  Sample* reserve_results(size_t count);
  void reserve_late_room(size_t row_bytes, size_t array_bytes);
  /// Returns every row's `array`, one row after another, in `target`.
  template <typename T>
  const T* upload_all(std::span<const SampleRow> rows, std::span<const T> SampleRow::*array, Buffer& target);

  Backend& memory_;
  Device& device_;
  UploadRing& uploads_;
  Buffer adjustments_;
  Buffer masks_;
  PinnedMemory results_;
  size_t result_capacity_ = 0;
  size_t result_count_ = 0;
  Event sampled_ = make_event();

  Stream side_stream_ = make_stream();
  Event handed_over_ = make_event();
  PinnedMemory late_room_;  ///< The rows, then their arrays.
  size_t late_capacity_ = 0;
  Buffer late_arrays_;
};

}  // namespace treadle::cuda
