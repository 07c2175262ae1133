#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "media/limits.h"

struct soxr;

namespace treadle {

/// One channel, whose full scale is from -1 to 1.
struct Audio {
  int rate = 0;  ///< Samples a second.
  std::vector<float> samples;

  double seconds() const { return static_cast<double>(samples.size()) / rate; }
};

/// Decodes a WAV, FLAC, Ogg (Vorbis or Opus) or MP3 file, and averages its channels. A damaged or empty file
/// is an error. Errors give the cause, and leave it to the caller to name the file.
/// With a `rate` it resamples as it goes, and like librosa rounds the number of samples up.
Audio decode_audio(std::string_view bytes, const MediaLimits& limits = {}, int rate = 0);
/// The number of samples that `decode_audio` would give. It decodes them all, but keeps none.
size_t count_samples(std::string_view bytes, const MediaLimits& limits, int rate);
/// The length that the headers state, or 0 if they state none. Only decoding gives the true one.
double audio_seconds(std::string_view bytes, const MediaLimits& limits = {});

/// Changes a rate through a band-limited filter. How the sound is cut into pieces makes no difference to the
/// result.
class Resampler {
 public:
  Resampler(int from_rate, int to_rate);

  /// Returns the samples that have become ready.
  std::vector<float> push(std::span<const float> samples);
  /// Returns the rest.
  std::vector<float> finish();

 private:
  std::vector<float> process(const float* samples, size_t count);

  std::unique_ptr<soxr, void (*)(soxr*)> filter_;  // Null if the rates are equal.
};

}  // namespace treadle
