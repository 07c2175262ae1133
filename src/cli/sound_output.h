#pragma once

#include <fstream>

#include "core/staged_path.h"
#include "media/audio.h"
#include "media/audio_writer.h"

namespace treadle {

/// Sound that goes to a pipe as it comes, or into a file that appears once it is finished.
class SoundOutput {
 public:
  struct Settings {
    std::string path = "-";  ///< Standard output.
    std::string format;      ///< Empty to go by the path.
    int rate = 0;            ///< 0 for that of the sound.
  };

  /// Throws what is wrong with them whatever the sound.
  static void check(const Settings& settings);

  SoundOutput(const Settings& settings, int rate);

  void write(std::span<const float> samples);
  void finish();

 private:
  void put(const std::string& bytes);

  std::string path_;
  Resampler resampler_;
  std::unique_ptr<AudioWriter> writer_;
  std::unique_ptr<StagedPath> staged_;  // Unless the path is a pipe or a device.
  std::ofstream file_;
};

}  // namespace treadle
