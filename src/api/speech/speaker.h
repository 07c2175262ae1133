#pragma once

#include "api/generation_state.h"
#include "api/speech/script.h"
#include "engine/speech/speech_job.h"

namespace treadle {

/// Sees a request through its parts, with one job for each. Once started it lives on the engine's thread.
class Speaker : public SpeechListener, public std::enable_shared_from_this<Speaker> {
 public:
  /// Throws if the request is invalid.
  Speaker(const SpeechRequest& request, const Model::State& model,
          std::function<void(const Speech&)> on_piece);

  /// `generation` is kept pointing at the job that is under way.
  void start(Engine& engine, std::shared_ptr<Generation::State> generation);

  const SpeechTask& task() const override { return task_; }
  SoundStream& sound() override { return sound_; }
  void on_prefill(int done, int reused) override;
  void on_frame_logits(int frame, std::span<const float> logits) override { on_logits_(frame, logits); }
  void on_sound(std::span<const int32_t> codes, std::span<const float> samples) override;
  void on_end(JobEnd end, const Error* error) noexcept override;

 private:
  struct Take {
    SpeechRows rows;  // A part with its frames, as an earlier turn.
    bool stalled = false;
  };

  void submit_part();
  /// Returns how the request ends, if it does.
  SpeechEnd finish_part(JobEnd end);
  void remember(Take take);

  SpeechAlphabet alphabet_;
  Script script_;
  SpeechTask task_;
  Job settings_;  // What all jobs have in common.
  int max_frames_;
  int context_;
  bool has_voices_;
  std::function<void(const Speech&)> on_piece_;
  std::function<void(int, std::span<const float>)> on_logits_;
  double submitted_at_;

  Engine* engine_ = nullptr;
  std::shared_ptr<Generation::State> generation_;
  SoundStream sound_;
  std::vector<Take> takes_;  // The first and the latest, from which later parts learn the voice.
  SpeechRows frames_;        // Of the part under way.
  bool capped_ = false;      // Whether it is the stall cap that limits that part.
  Usage earlier_;            // Of the parts before it.
  Speech status_;
};

}  // namespace treadle
