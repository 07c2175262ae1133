#include "engine/speech/vocoder.h"

#include <algorithm>

#include "core/error.h"
#include "engine/speech/speech_job.h"

namespace treadle {
namespace {

constexpr int kLongestInterval = 12;  // Frames; about half a second.

SpeechListener& listener_of(const SharedSequence& sequence) {
  return static_cast<SpeechListener&>(*sequence->job.listener);
}

/// A pass of the codec costs nearly as much for one frame as for many. The first frame goes at once, and
/// later ones wait the longer the more a player has in hand.
int interval_of(const SharedSequence& sequence) {
  return std::clamp(listener_of(sequence).sound().frames / 2, 1, kLongestInterval);
}

}  // namespace

void Vocoder::add(const SharedSequence& sequence, std::span<const int32_t> frame) {
  Buffer& state = listener_of(sequence).sound().state;
  if (state.data() == nullptr) state = backend_.allocate(codec_.decoder_state_bytes());
  std::ranges::copy(frame, std::back_inserter(backlog_of(sequence).codes));
}

Vocoder::Backlog& Vocoder::backlog_of(const SharedSequence& sequence) {
  const auto found = std::ranges::find(waiting_, sequence, &Backlog::sequence);
  return found != waiting_.end() ? *found : waiting_.emplace_back(Backlog{sequence});
}

int Vocoder::frames_in(const Backlog& backlog) const {
  return static_cast<int>(backlog.codes.size() / codec_.shape().codebook_sizes.size());
}

void Vocoder::choose_batch() {
  std::erase_if(waiting_, [](const Backlog& one) { return one.sequence->ended; });
  const auto is_due = [&](const Backlog& one) {
    return one.end || frames_in(one) >= interval_of(one.sequence);
  };
  if (std::ranges::none_of(waiting_, is_due)) return;
  // Those that are half due come along, which brings streams into step.
  const auto leaving = std::ranges::stable_partition(waiting_, [&](const Backlog& one) {
    return !one.end && 2 * frames_in(one) < interval_of(one.sequence);
  });
  std::ranges::move(leaving, std::back_inserter(batch_));
  waiting_.erase(leaving.begin(), leaving.end());
}

void Vocoder::start() {
  choose_batch();
  std::vector<Codec::Frames> streams;
  for (const Backlog& backlog : batch_) {
    if (backlog.codes.empty()) continue;
    SoundStream& sound = listener_of(backlog.sequence).sound();
    streams.push_back({sound.state.data(), sound.frames, frames_in(backlog), backlog.codes.data(), true});
    sound.frames += frames_in(backlog);
  }
  if (!streams.empty()) for_batch([&] { samples_ = codec_.decode(streams); });
}

void Vocoder::deliver() {
  std::vector<float> samples;
  for_batch([&] { samples = std::exchange(samples_, {}).get(); });
  std::span<const float> rest = samples;
  for (const Backlog& backlog : std::exchange(batch_, {})) {
    const std::span own = rest.first(static_cast<size_t>(frames_in(backlog)) * codec_.shape().frame_samples);
    rest = rest.subspan(own.size());
    if (!own.empty())
      delivery_.guarded(backlog.sequence,
                        [&] { listener_of(backlog.sequence).on_sound(backlog.codes, own); });
    if (backlog.end) delivery_.end(backlog.sequence, *backlog.end);
  }
}

void Vocoder::for_batch(FunctionRef<void()> work) {
  try {
    work();
  } catch (...) {
    for (const Backlog& backlog : std::exchange(batch_, {}))
      delivery_.end(backlog.sequence, JobEnd::failed, current_error());
  }
}

}  // namespace treadle
