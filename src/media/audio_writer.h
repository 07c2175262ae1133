#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace treadle {

/// `pcm` is bare 16-bit little-endian samples, and `opus` comes in Ogg.
enum class AudioFormat { wav, pcm, flac, mp3, opus };

/// The format of that name, which is also the usual extension of its files.
std::optional<AudioFormat> find_audio_format(std::string_view name);
std::string_view content_type(AudioFormat format);

/// Encodes one channel as it comes. The pieces that it returns, joined, are a file that plays, though its
/// header cannot state the length. Samples beyond -1 and 1 are clipped.
class AudioWriter {
 public:
  static std::unique_ptr<AudioWriter> create(AudioFormat format, int rate);
  virtual ~AudioWriter() = default;

  /// Returns the bytes that have become ready, which may be none.
  virtual std::string write(std::span<const float> samples) = 0;
  /// Returns the rest.
  virtual std::string finish() = 0;
  /// After `finish`: bytes that state the length, to put over the file's first where that is still possible.
  virtual std::string final_header() const { return {}; }
};

/// A whole file, with its length in its header.
std::string encode_audio(std::span<const float> samples, int rate, AudioFormat format);

}  // namespace treadle
