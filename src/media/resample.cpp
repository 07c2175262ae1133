#include <soxr.h>

#include "core/error.h"
#include "media/audio.h"

namespace treadle {

Resampler::Resampler(int from_rate, int to_rate) : filter_(nullptr, soxr_delete) {
  if (from_rate < 1 || to_rate < 1) fail("sound cannot be resampled from {} to {} Hz", from_rate, to_rate);
  if (from_rate == to_rate) return;
  // The defaults are one thread, floats and the high quality that librosa uses.
  soxr_error_t error = nullptr;
  filter_.reset(soxr_create(from_rate, to_rate, 1, &error, nullptr, nullptr, nullptr));
  if (error) fail("sound cannot be resampled from {} to {} Hz: {}", from_rate, to_rate, error);
}

std::vector<float> Resampler::push(std::span<const float> samples) {
  if (!filter_ || samples.empty()) return {samples.begin(), samples.end()};
  return process(samples.data(), samples.size());
}

std::vector<float> Resampler::finish() {
  return filter_ ? process(nullptr, 0) : std::vector<float>();
}

/// To soxr, null samples mean the end of the sound.
std::vector<float> Resampler::process(const float* samples, size_t count) {
  constexpr size_t kRoom = 8192;
  std::vector<float> result;
  for (size_t made = kRoom; count > 0 || made == kRoom;) {
    const size_t before = result.size();
    result.resize(before + kRoom);
    size_t taken = 0;
    if (const char* error =
            soxr_process(filter_.get(), samples, count, &taken, &result[before], kRoom, &made)) {
      fail(ErrorKind::internal, "resampling failed: {}", error);
    }
    result.resize(before + made);
    samples += taken;
    count -= taken;
  }
  return result;
}

}  // namespace treadle
