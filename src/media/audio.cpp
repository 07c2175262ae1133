#include "media/audio.h"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "core/error.h"
#include "media/audio_file.h"

namespace treadle {
namespace {

/// The highest in use. Without a bound, the limit on seconds would not limit the work.
constexpr int kMaxRate = 768000;

double stated_seconds(const AudioFile& file) {
  return static_cast<double>(file.header().samples) / file.header().rate;
}

std::unique_ptr<AudioFile> open_audio(std::string_view bytes, const MediaLimits& limits) {
  check_media_bytes(bytes.size(), limits);
  const FileType type = audio_type(bytes);
  auto file = type == FileType::mp3 ? open_mp3(bytes) : open_with_sndfile(bytes, type);
  if (const int rate = file->header().rate; rate < 1 || rate > kMaxRate) {
    fail("the clip has {} samples a second, but must have from 1 to {}", rate, kMaxRate);
  }
  check_duration(stated_seconds(*file), limits);
  return file;
}

/// Hands `use` the samples piece by piece, and returns how many they make at that rate.
template <typename Use>
size_t read_all(AudioFile& file, const MediaLimits& limits, int rate, Use use) {
  const AudioFile::Header header = file.header();
  int64_t count = 0;
  const auto seconds = [&] { return static_cast<double>(count) / header.rate; };
  for (auto piece = file.read(); !piece.empty(); piece = file.read()) {
    if (!std::ranges::all_of(piece, [](float sample) { return std::isfinite(sample); })) {
      fail("the clip is damaged: some of its samples are not finite numbers");
    }
    count += std::ssize(piece);
    check_duration(seconds(), limits);
    use(piece);
  }
  if (count < header.samples) {
    fail("the clip is damaged or cut short: it has {:.2f} of its {:.2f} seconds", seconds(),
         stated_seconds(file));
  }
  if (count == 0) fail("the clip has no samples");
  return divide_up<size_t>(count * rate, header.rate);
}

}  // namespace

Audio decode_audio(std::string_view bytes, const MediaLimits& limits, int rate) {
  const auto file = open_audio(bytes, limits);
  Audio audio{.rate = rate > 0 ? rate : file->header().rate};
  Resampler resampler(file->header().rate, audio.rate);
  const auto keep = [&](const std::vector<float>& samples) {
    audio.samples.insert(audio.samples.end(), samples.begin(), samples.end());
  };
  const size_t count =
      read_all(*file, limits, audio.rate, [&](std::span<const float> piece) { keep(resampler.push(piece)); });
  keep(resampler.finish());
  audio.samples.resize(count);
  return audio;
}

size_t count_samples(std::string_view bytes, const MediaLimits& limits, int rate) {
  return read_all(*open_audio(bytes, limits), limits, rate, [](std::span<const float>) {});
}

double audio_seconds(std::string_view bytes, const MediaLimits& limits) {
  return stated_seconds(*open_audio(bytes, limits));
}

}  // namespace treadle
