#include "media/audio_writer.h"

#include <FLAC/stream_encoder.h>
#include <lame/lame.h>
#include <opusenc.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "core/error.h"

namespace treadle {
namespace {

struct FormatNames {
  AudioFormat format;
  std::string_view name;
  std::string_view content_type;
};

constexpr FormatNames kFormats[] = {{AudioFormat::wav, "wav", "audio/wav"},
                                    {AudioFormat::pcm, "pcm", "audio/pcm"},
                                    {AudioFormat::flac, "flac", "audio/flac"},
                                    {AudioFormat::mp3, "mp3", "audio/mpeg"},
                                    {AudioFormat::opus, "opus", "audio/ogg"}};

/// The 16-bit levels from which every format is encoded.
template <typename Level>
std::vector<Level> to_levels(std::span<const float> samples) {
  std::vector<Level> levels(samples.size());
  std::ranges::transform(samples, levels.begin(), [](float sample) {
    return static_cast<Level>(
        std::isnan(sample) ? 0 : std::lrint(std::clamp(sample * 32768, -32768.0f, 32767.0f)));
  });
  return levels;
}

std::string little_endian(uint32_t number, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes.push_back(static_cast<char>(number >> (8 * i)));
  return bytes;
}

void require(bool success, std::string_view format) {
  if (!success) fail(ErrorKind::internal, "the {} encoder failed", format);
}

class PcmWriter : public AudioWriter {
 public:
  std::string write(std::span<const float> samples) override {
    std::string bytes;
    for (const int16_t level : to_levels<int16_t>(samples)) bytes += little_endian(level, 2);
    return bytes;
  }

  std::string finish() override { return {}; }
};

class WavWriter : public PcmWriter {
 public:
  explicit WavWriter(int rate) : rate_(rate), unsent_header_(header(kUnknownLength)) {}

  std::string write(std::span<const float> samples) override {
    data_bytes_ += 2 * samples.size();
    return std::exchange(unsent_header_, {}) + PcmWriter::write(samples);
  }

  std::string finish() override { return std::exchange(unsent_header_, {}); }
  std::string final_header() const override { return header(data_bytes_); }

 private:
  static constexpr uint64_t kUnknownLength = 0xFFFFFFFF;  // Players then read to the end.

  std::string header(uint64_t data_bytes) const {
    const auto chunk = [](const char* type, uint64_t bytes) {
      return type + little_endian(std::min(bytes, kUnknownLength), 4);
    };
    const std::string format = little_endian(1, 2) + little_endian(1, 2) +  // Integers, in one channel.
                               little_endian(rate_, 4) +
                               little_endian(2 * rate_, 4) +                // Samples and bytes a second.
                               little_endian(2, 2) + little_endian(16, 2);  // Bytes and bits a sample.
    const std::string body = "WAVE" + chunk("fmt ", format.size()) + format + chunk("data", data_bytes);
    return chunk("RIFF", body.size() + data_bytes) + body;
  }

  int rate_;
  std::string unsent_header_;
  uint64_t data_bytes_ = 0;
};

class FlacWriter : public AudioWriter {
 public:
  explicit FlacWriter(int rate) {
    require(encoder_ != nullptr, "FLAC");
    FLAC__stream_encoder_set_channels(encoder_.get(), 1);
    FLAC__stream_encoder_set_bits_per_sample(encoder_.get(), 16);
    FLAC__stream_encoder_set_sample_rate(encoder_.get(), rate);
    FLAC__stream_encoder_set_blocksize(encoder_.get(), 1024);  // Nothing comes out until a block is full.
    if (FLAC__stream_encoder_init_stream(encoder_.get(), on_write, on_seek, on_tell, nullptr, this) !=
        FLAC__STREAM_ENCODER_INIT_STATUS_OK) {
      fail("FLAC cannot be written at {} Hz", rate);
    }
    header_ = ready_;
  }

  std::string write(std::span<const float> samples) override {
    const std::vector<int32_t> levels = to_levels<int32_t>(samples);
    require(FLAC__stream_encoder_process_interleaved(encoder_.get(), levels.data(), levels.size()), "FLAC");
    return std::exchange(ready_, {});
  }

  std::string finish() override {
    require(FLAC__stream_encoder_finish(encoder_.get()), "FLAC");
    return std::exchange(ready_, {});
  }

  std::string final_header() const override { return header_; }

 private:
  /// At the end, the encoder goes back to put the length and a checksum into the header.
  static FLAC__StreamEncoderWriteStatus on_write(const FLAC__StreamEncoder*, const uint8_t* bytes,
                                                 size_t count, uint32_t, uint32_t, void* writer) {
    auto& self = *static_cast<FlacWriter*>(writer);
    const std::string_view data(reinterpret_cast<const char*>(bytes), count);
    if (self.position_ < self.header_.size()) {
      self.header_.replace(self.position_, count, data);
    } else {
      self.ready_ += data;
    }
    self.position_ += count;
    return FLAC__STREAM_ENCODER_WRITE_STATUS_OK;
  }

  static FLAC__StreamEncoderSeekStatus on_seek(const FLAC__StreamEncoder*, uint64_t position, void* writer) {
    static_cast<FlacWriter*>(writer)->position_ = position;
    return FLAC__STREAM_ENCODER_SEEK_STATUS_OK;
  }

  static FLAC__StreamEncoderTellStatus on_tell(const FLAC__StreamEncoder*, uint64_t* position, void* writer) {
    *position = static_cast<FlacWriter*>(writer)->position_;
    return FLAC__STREAM_ENCODER_TELL_STATUS_OK;
  }

  std::string header_;
  std::string ready_;
  uint64_t position_ = 0;
  std::unique_ptr<FLAC__StreamEncoder, decltype(&FLAC__stream_encoder_delete)> encoder_{
      FLAC__stream_encoder_new(), FLAC__stream_encoder_delete};
};

class Mp3Writer : public AudioWriter {
 public:
  explicit Mp3Writer(int rate) {
    require(encoder_ != nullptr, "MP3");
    lame_set_num_channels(encoder_.get(), 1);
    lame_set_in_samplerate(encoder_.get(), rate);
    // At a constant rate of bits, a player can tell the length of a stream from its size.
    lame_set_brate(encoder_.get(), rate < 32000 ? 64 : 128);
    if (lame_init_params(encoder_.get()) < 0) fail("MP3 cannot be written at {} Hz", rate);
  }

  std::string write(std::span<const float> samples) override {
    const std::vector<int16_t> levels = to_levels<int16_t>(samples);
    return collect(2 * levels.size(), [&](uint8_t* target, int room) {
      return lame_encode_buffer(encoder_.get(), levels.data(), nullptr, static_cast<int>(levels.size()),
                                target, room);
    });
  }

  std::string finish() override {
    return collect(
        0, [&](uint8_t* target, int room) { return lame_encode_flush(encoder_.get(), target, room); });
  }

  /// Replaces the silent first frame by one that tells decoders how much padding to drop at each end.
  std::string final_header() const override {
    return collect(0, [&](uint8_t* target, int room) {
      return static_cast<int>(lame_get_lametag_frame(encoder_.get(), target, room));
    });
  }

 private:
  template <typename Encode>
  static std::string collect(size_t input_bytes, const Encode& encode) {
    constexpr size_t kMostHeldBack = 7200;
    std::string bytes(input_bytes + kMostHeldBack, '\0');
    const int count = encode(reinterpret_cast<uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
    require(count >= 0, "MP3");
    bytes.resize(count);
    return bytes;
  }

  std::unique_ptr<lame_global_flags, decltype(&lame_close)> encoder_{lame_init(), lame_close};
};

class OpusWriter : public AudioWriter {
 public:
  explicit OpusWriter(int rate) {
    const std::unique_ptr<OggOpusComments, decltype(&ope_comments_destroy)> comments(ope_comments_create(),
                                                                                     ope_comments_destroy);
    int error = OPE_OK;
    encoder_.reset(ope_encoder_create_pull(comments.get(), rate, 1, 0, &error));
    if (!encoder_) fail("Opus cannot be written at {} Hz: {}", rate, ope_strerror(error));
    // By default the encoder holds back three seconds, and numbers its stream at random.
    constexpr int kPageSamples = 48000 / 10;
    ope_encoder_ctl(encoder_.get(), OPE_SET_DECISION_DELAY(0));
    ope_encoder_ctl(encoder_.get(), OPE_SET_MUXING_DELAY(kPageSamples));
    ope_encoder_ctl(encoder_.get(), OPE_SET_SERIALNO(1));
    ope_encoder_ctl(encoder_.get(), OPUS_SET_BITRATE(64000));
  }

  std::string write(std::span<const float> samples) override {
    const std::vector<int16_t> levels = to_levels<int16_t>(samples);
    require(ope_encoder_write(encoder_.get(), levels.data(), static_cast<int>(levels.size())) == OPE_OK,
            "Opus");
    return pages();
  }

  std::string finish() override {
    require(ope_encoder_drain(encoder_.get()) == OPE_OK, "Opus");
    return pages();
  }

 private:
  std::string pages() {
    std::string bytes;
    uint8_t* page = nullptr;
    for (int32_t length = 0; ope_encoder_get_page(encoder_.get(), &page, &length, 0);) {
      bytes.append(reinterpret_cast<const char*>(page), length);
    }
    return bytes;
  }

  std::unique_ptr<OggOpusEnc, decltype(&ope_encoder_destroy)> encoder_{nullptr, ope_encoder_destroy};
};

}  // namespace

std::optional<AudioFormat> find_audio_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &FormatNames::name);
  return found == std::end(kFormats) ? std::nullopt : std::optional(found->format);
}

std::string_view content_type(AudioFormat format) {
  return std::ranges::find(kFormats, format, &FormatNames::format)->content_type;
}

std::unique_ptr<AudioWriter> AudioWriter::create(AudioFormat format, int rate) {
  if (rate < 1) fail("sound cannot be written at {} Hz", rate);
  switch (format) {
    case AudioFormat::wav:
      return std::make_unique<WavWriter>(rate);
    case AudioFormat::flac:
      return std::make_unique<FlacWriter>(rate);
    case AudioFormat::mp3:
      return std::make_unique<Mp3Writer>(rate);
    case AudioFormat::opus:
      return std::make_unique<OpusWriter>(rate);
    case AudioFormat::pcm:
      break;
  }
  return std::make_unique<PcmWriter>();
}

std::string encode_audio(std::span<const float> samples, int rate, AudioFormat format) {
  const auto writer = AudioWriter::create(format, rate);
  std::string file = writer->write(samples);
  file += writer->finish();
  const std::string header = writer->final_header();
  return file.replace(0, header.size(), header);
}

}  // namespace treadle
