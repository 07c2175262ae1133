#include <ogg/ogg.h>
#include <sndfile.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <vector>

#include "core/error.h"
#include "media/audio_file.h"
#include "media/byte_order.h"

namespace treadle {
namespace {

// libsndfile passes over a missing end or a bad page in silence, so the containers are checked first.

void check_wav(std::string_view bytes) {
  // A program that writes to a pipe states a length of about 2 or 4 GiB.
  constexpr size_t kUnknownLength = 0x7FFF0000;
  constexpr size_t kRf64LengthOffset = 28;
  const ByteOrder order = bytes.starts_with("RIFX") ? ByteOrder::big : ByteOrder::little;
  for (size_t at = 12; at + 8 <= bytes.size();) {
    size_t length = read_number(bytes, at + 4, 4, order);
    if (bytes.substr(at, 4) == "data") {
      if (bytes.starts_with("RF64")) length = read_number(bytes, kRf64LengthOffset, 4, order);
      const size_t present = bytes.size() - at - 8;
      if (length <= present || length >= kUnknownLength) return;
      fail("the WAV file is cut short: it has {} of its {} bytes of samples", present, length);
    }
    at += 8 + length + length % 2;
  }
}

void check_ogg(std::string_view bytes) {
  ogg_sync_state state;
  ogg_sync_init(&state);
  const std::unique_ptr<ogg_sync_state, decltype(&ogg_sync_clear)> cleanup(&state, ogg_sync_clear);
  char* buffer = ogg_sync_buffer(&state, std::ssize(bytes));
  if (!buffer) fail(ErrorKind::out_of_memory, "there is no memory to read an Ogg file");
  ogg_sync_wrote(&state, static_cast<long>(bytes.copy(buffer, bytes.size())));
  bool ended = false;
  // A tag may follow the last page.
  for (size_t at = 0; at < bytes.size() && !(ended && !bytes.substr(at).starts_with("OggS"));) {
    ogg_page page;
    const long length = ogg_sync_pageseek(&state, &page);
    if (length <= 0) fail("the Ogg file is {} at byte {}", length == 0 ? "cut short" : "damaged", at);
    if (at > 0 && ogg_page_bos(&page))
      fail("the Ogg file holds several streams; send each as a clip of its own");
    ended = ogg_page_eos(&page);
    at += length;
  }
  if (!ended) fail("the Ogg file is cut short: its stream has no closing page");
}

/// A file in memory, as libsndfile wants to see it.
struct Cursor {
  std::string_view bytes;
  sf_count_t position = 0;

  static Cursor& of(void* self) { return *static_cast<Cursor*>(self); }
  static sf_count_t length(void* self) { return std::ssize(of(self).bytes); }
  static sf_count_t tell(void* self) { return of(self).position; }

  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(self) : length(self);
    return of(self).position = origin + std::clamp(offset, -origin, length(self) - origin);
  }

  static sf_count_t read(void* target, sf_count_t count, void* self) {
    const auto copied =
        static_cast<sf_count_t>(of(self).bytes.copy(static_cast<char*>(target), count, tell(self)));
    of(self).position += copied;
    return copied;
  }
};

class SoundFile : public AudioFile {
 public:
  SoundFile(std::string_view bytes, std::string_view format) : cursor_{bytes}, format_(format) {
    // The cause of a failure to open is kept in a variable that all threads share.
    static std::mutex opening;
    const std::lock_guard lock(opening);
    SF_VIRTUAL_IO io{Cursor::length, Cursor::seek, Cursor::read, nullptr, Cursor::tell};
    file_.reset(sf_open_virtual(&io, SFM_READ, &info_, &cursor_));
    if (!file_) fail("the {} file is damaged or of an unsupported kind: {}", format_, sf_strerror(nullptr));
    buffer_.resize(kFramesAtOnce * info_.channels);
  }

  Header header() const override {
    return {info_.samplerate, info_.frames == SF_COUNT_MAX ? 0 : info_.frames};
  }

  std::span<const float> read() override {
    const sf_count_t frames = sf_readf_float(file_.get(), buffer_.data(), kFramesAtOnce);
    if (sf_error(file_.get()))
      fail("the {} file is damaged or cut short: {}", format_, sf_strerror(file_.get()));
    for (sf_count_t i = 0; i < frames; ++i) {
      const float* frame = &buffer_[i * info_.channels];
      buffer_[i] = std::accumulate(frame, frame + info_.channels, 0.0f) / static_cast<float>(info_.channels);
    }
    return std::span(buffer_).first(frames);
  }

 private:
  static constexpr sf_count_t kFramesAtOnce = 4096;

  Cursor cursor_;
  std::string_view format_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_{nullptr, sf_close};
  std::vector<float> buffer_;
};

}  // namespace

std::unique_ptr<AudioFile> open_with_sndfile(std::string_view bytes, FileType type) {
  // libsndfile loses samples after a leading tag, and takes one at the end of a FLAC file for damage.
  bytes = after_id3(bytes);
  if (type == FileType::flac && bytes.size() > kId3v1Bytes &&
      bytes.substr(bytes.size() - kId3v1Bytes).starts_with("TAG"))
    bytes.remove_suffix(kId3v1Bytes);
  if (type == FileType::wav) check_wav(bytes);
  if (type == FileType::ogg) check_ogg(bytes);
  return std::make_unique<SoundFile>(bytes, type == FileType::wav   ? "WAV"
                                            : type == FileType::ogg ? "Ogg"
                                                                    : "FLAC");
}

}  // namespace treadle
