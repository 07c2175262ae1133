#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "media/file_type.h"

namespace treadle {

/// A sound file whose headers have been read. Its bytes must outlive it.
class AudioFile {
 public:
  struct Header {
    int rate = 0;
    int64_t samples = 0;  ///< Of one channel; 0 if the file does not say.
  };

  AudioFile() = default;
  AudioFile(const AudioFile&) = delete;
  AudioFile& operator=(const AudioFile&) = delete;
  virtual ~AudioFile() = default;

  virtual Header header() const = 0;
  /// The next few samples, averaged over the channels, or none at the end. They last until the next call.
  virtual std::span<const float> read() = 0;
};

/// The length of an ID3v1 tag, which starts with "TAG" and ends a file.
constexpr size_t kId3v1Bytes = 128;

std::unique_ptr<AudioFile> open_with_sndfile(std::string_view bytes, FileType type);
/// libsndfile would stop at an estimate of the length, and write its complaints to the terminal.
std::unique_ptr<AudioFile> open_mp3(std::string_view bytes);

}  // namespace treadle
