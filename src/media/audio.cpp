#include "media/audio.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "media/audio_file.h"

namespace treadle {
namespace {

/// The highest in use. Without a bound, the limit on seconds would not limit memory.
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

}  // namespace

Audio decode_audio(std::string_view bytes, const MediaLimits& limits) {
  const auto file = open_audio(bytes, limits);
  Audio audio{.rate = file->header().rate};
  for (auto piece = file->read(); !piece.empty(); piece = file->read()) {
    if (!std::ranges::all_of(piece, [](float sample) { return std::isfinite(sample); })) {
      fail("the clip is damaged: some of its samples are not finite numbers");
    }
    audio.samples.insert(audio.samples.end(), piece.begin(), piece.end());
    check_duration(audio.seconds(), limits);
  }
  if (std::ssize(audio.samples) < file->header().samples) {
    fail("the clip is damaged or cut short: it has {:.2f} of its {:.2f} seconds", audio.seconds(),
         stated_seconds(*file));
  }
  if (audio.samples.empty()) fail("the clip has no samples");
  return audio;
}

double audio_seconds(std::string_view bytes, const MediaLimits& limits) {
  return stated_seconds(*open_audio(bytes, limits));
}

}  // namespace treadle
