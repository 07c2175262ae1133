#pragma once

#include "backend/backend.h"
#include "backend/speech_ops.h"
#include "engine/job.h"

namespace treadle {

/// What a job that speaks needs besides a Job's fields. Frames are numbered over all jobs of a request.
struct SpeechTask {
  std::vector<SpeechRow> prompt;  ///< At least two rows.
  DrawRule rule;
  uint64_t seed = 0;
  int first_frame = 0;
  int min_frames = 0;             ///< The speech cannot end before the frame of this number.
  std::vector<SpeechRow> forced;  ///< Stand in for the first frames.
};

/// The codec's memory of a sound, which goes on from job to job. It belongs to the engine's thread.
struct SoundStream {
  Buffer state;
  int frames = 0;
};

/// A job with such a listener speaks. Its `max_tokens` counts frames, and it is `stopped` by the end token.
class SpeechListener : public JobListener {
 public:
  /// Stays the same while the job runs.
  virtual const SpeechTask& task() const = 0;
  virtual SoundStream& sound() = 0;

  /// If the job wants logits: those from which each frame was drawn, and the end.
  virtual void on_frame_logits(int frame, std::span<const float> logits) = 0;
  /// The next frames, as [frame][code] and as samples. All of them come before the end, unless that is
  /// abrupt.
  virtual void on_sound(std::span<const int32_t> codes, std::span<const float> samples) = 0;

 private:
  bool on_token(const Sample& /*sample*/) final { return true; }
};

/// Gives a job the listener, and the tokens and the keys of its task.
Job speech_job(Job job, std::shared_ptr<SpeechListener> listener);

/// Makes the prefix cache's keys. A row's keys and values depend on all of its codes and, in the tower, on
/// those of the next row, so its key is a hash of every row up to that one.
class RowKeys {
 public:
  explicit RowKeys(const SpeechRow& first) { add(first); }

  /// Returns the key of the row before.
  int32_t add(const SpeechRow& row);

 private:
  uint64_t hash_ = 0;
};

}  // namespace treadle
