#include <mpg123.h>

#include <algorithm>

#include "core/error.h"
#include "media/audio_file.h"
#include "media/byte_order.h"

namespace treadle {
namespace {

/// The length of the tag or padding that `rest` starts with, or 0.
size_t tag_bytes(std::string_view rest) {
  if (rest.starts_with("ID3")) return rest.size() - after_id3(rest).size();
  if (rest.starts_with("TAG")) {
    constexpr size_t kExtensionBytes = 227;
    return rest.starts_with("TAG+") && rest.size() == kExtensionBytes + kId3v1Bytes ? kExtensionBytes
                                                                                    : kId3v1Bytes;
  }
  if (rest.starts_with("APETAGEX")) {
    constexpr size_t kFrameBytes = 32;
    // A header states the length of the items and the footer. A footer looks the same but for a flag.
    const bool is_header = (read_number(rest, 20, 4, ByteOrder::little) & 1U << 29) != 0;
    return kFrameBytes + (is_header ? read_number(rest, 12, 4, ByteOrder::little) : 0);
  }
  if (rest.starts_with("LYRICSBEGIN")) {
    constexpr size_t kEndBytes = 9;
    for (size_t at = rest.find("LYRICS"); at != std::string_view::npos; at = rest.find("LYRICS", at + 1)) {
      const std::string_view marker = rest.substr(at, kEndBytes);
      if (marker == "LYRICS200" || marker == "LYRICSEND") return at + kEndBytes;
    }
    return 0;
  }
  return rest.find_first_not_of('\0');
}

/// Whether what follows the last frame is only tags or padding.
bool is_trailer(std::string_view rest) {
  while (!rest.empty()) {
    const size_t length = tag_bytes(rest);
    if (length == 0) return false;
    rest.remove_prefix(std::min(length, rest.size()));
  }
  return true;
}

class Mp3File : public AudioFile {
 public:
  explicit Mp3File(std::string_view bytes)
      : bytes_(bytes), decoder_(mpg123_new(nullptr, nullptr), mpg123_delete) {
    if (!decoder_) fail(ErrorKind::out_of_memory, "there is no memory to read an MP3 file");
    mpg123_param(decoder_.get(), MPG123_ADD_FLAGS,
                 MPG123_QUIET | MPG123_FORCE_FLOAT | MPG123_MONO_MIX | MPG123_NO_RESYNC | MPG123_SKIP_ID3V2,
                 0);
    mpg123_open_feed(decoder_.get());
    mpg123_feed(decoder_.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    header_.rate = current_rate();
    // A decoder that is fed knows no file size to estimate from, so this is the encoder's own count, if any.
    header_.samples = std::max<int64_t>(mpg123_length(decoder_.get()), 0);
  }

  Header header() const override { return header_; }

  std::span<const float> read() override {
    while (true) {
      uint8_t* samples = nullptr;
      size_t bytes = 0;
      const int status = mpg123_decode_frame(decoder_.get(), nullptr, &samples, &bytes);
      if (status == MPG123_NEW_FORMAT) {
        if (current_rate() != header_.rate) fail("the MP3 file changes its rate at byte {}", decoded_bytes_);
        continue;
      }
      if (status != MPG123_OK) break;
      mpg123_frameinfo frame;
      mpg123_info(decoder_.get(), &frame);
      decoded_bytes_ = std::min<size_t>(mpg123_framepos(decoder_.get()) + frame.framesize, bytes_.size());
      if (bytes > 0) return {reinterpret_cast<const float*>(samples), bytes / sizeof(float)};
    }
    if (!is_trailer(bytes_.substr(decoded_bytes_)))
      fail("the MP3 file is damaged or cut short at byte {}", decoded_bytes_);
    return {};
  }

 private:
  int current_rate() {
    long rate = 0;
    if (mpg123_getformat(decoder_.get(), &rate, nullptr, nullptr) != MPG123_OK) {
      fail("the MP3 file is damaged or cut short: it has no frame that can be read");
    }
    return static_cast<int>(rate);
  }

  std::string_view bytes_;
  std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> decoder_;
  Header header_;
  size_t decoded_bytes_ = 0;
};

}  // namespace

std::unique_ptr<AudioFile> open_mp3(std::string_view bytes) {
  return std::make_unique<Mp3File>(bytes);
}

}  // namespace treadle
