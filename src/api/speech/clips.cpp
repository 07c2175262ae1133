#include "api/speech/clips.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "media/audio.h"
#include "models/speech/codec.h"

namespace treadle {
namespace {

constexpr size_t kRememberedClips = 128;  // At most 52 kB each.

void check_length(double seconds) {
  if (seconds > kLongestClipSeconds)
    fail("it is too long, at {:.1f} s; cut it to {} s or less", seconds, kLongestClipSeconds);
}

Audio read_clip(std::string_view bytes, std::string_view name, int rate) {
  try {
    check_length(audio_seconds(bytes, {.seconds = INFINITY}));
    Audio audio = decode_audio(bytes, {}, rate);
    check_length(audio.seconds());
    return audio;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

}  // namespace

std::vector<int32_t> ClipEncoder::codes_of(std::string_view audio, std::string_view name,
                                           std::string_view tenant) {
  const XXH128_hash_t hash = XXH3_128bits(audio.data(), audio.size());
  const std::string key = fmt::format("{:016x}{:016x}{}", hash.high64, hash.low64, tenant);
  std::unique_lock lock(mutex_);
  const auto known = std::ranges::find_if(recent_, [&](const auto& clip) { return clip.first == key; });
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
    return known->second;
  }
  lock.unlock();
  std::vector<int32_t> codes = encode(read_clip(audio, name, codec_.shape().sample_rate).samples);
  lock.lock();
  recent_.emplace_front(key, codes);
  if (recent_.size() > kRememberedClips) recent_.pop_back();
  return codes;
}

void ClipEncoder::forget() {
  const std::lock_guard lock(mutex_);
  recent_.clear();
}

std::vector<int32_t> ClipEncoder::encode(std::span<const float> samples) {
  const size_t piece = static_cast<size_t>(codec_.frames_per_pass()) * codec_.shape().frame_samples;
  std::vector<int32_t> codes;
  Buffer kept;
  // A pass at a time, so that running streams get their steps in between.
  for (int past = 0; !samples.empty(); past += codec_.frames_per_pass()) {
    const std::span next = samples.first(std::min(piece, samples.size()));
    samples = samples.subspan(next.size());
    worker_.call([&](Engine&) {
      // Only the engine's thread may free the state, so it holds it whenever the work could end.
      Buffer state = past == 0 ? backend_.allocate(codec_.encoder_state_bytes()) : std::move(kept);
      std::ranges::copy(codec_.encode(state.data(), past, next).get(), std::back_inserter(codes));
      if (!samples.empty()) kept = std::move(state);
    });
  }
  return codes;
}

}  // namespace treadle
