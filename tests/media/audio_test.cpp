#include "media/audio.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "media/audio_writer.h"
#include "media/spectrogram.h"
#include "support/support.h"

namespace treadle {
namespace {

constexpr int kRate = 24000;
constexpr AudioFormat kFormats[] = {AudioFormat::wav, AudioFormat::flac, AudioFormat::mp3, AudioFormat::opus};

std::vector<float> tone(double hertz, int rate = kRate) {
  std::vector<float> second(rate);
  for (int i = 0; i < rate; ++i)
    second[i] = static_cast<float>(std::sin(2 * std::numbers::pi * hertz * i / rate) / 2);
  return second;
}

/// Away from the ends, where filters ring.
float largest_difference(std::span<const float> a, std::span<const float> b) {
  float largest = 0;
  for (size_t i = 2000; i + 2000 < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

/// Also expects that little is held back.
std::string streamed(AudioFormat format) {
  const std::vector<float> samples = tone(440);
  const auto writer = AudioWriter::create(format, kRate);
  std::string file = writer->write({});
  for (int at = 0; at < kRate; at += kRate / 4) {
    const std::string bytes = writer->write(std::span(samples).subspan(at, kRate / 4));
    EXPECT_GT(bytes.size(), 200) << content_type(format);
    file += bytes;
  }
  return file + writer->finish();
}

TEST(Audio, ComesBackFromEachFormat) {
  for (const AudioFormat format : kFormats) {
    SCOPED_TRACE(content_type(format));
    const std::string file = encode_audio(tone(440), kRate, format);
    EXPECT_EQ(file, encode_audio(tone(440), kRate, format));
    EXPECT_EQ(audio_seconds(file), 1);
    const Audio audio = decode_audio(file);
    ASSERT_EQ(audio.rate, kRate);
    ASSERT_EQ(audio.samples.size(), kRate);
    const bool lossless = format == AudioFormat::wav || format == AudioFormat::flac;
    EXPECT_LT(largest_difference(audio.samples, tone(440)), lossless ? 2e-5 : 0.04);
  }
}

TEST(Audio, StreamsInEachFormat) {
  for (const AudioFormat format : kFormats) {
    const double seconds = decode_audio(streamed(format)).seconds();
    EXPECT_GE(seconds, 1);
    EXPECT_LE(seconds, format == AudioFormat::mp3 ? 1.15 : 1);  // Only its header could tell of its padding.
  }
}

TEST(Audio, IsClippedWhenWritten) {
  const float samples[] = {2, -2, NAN, 0.5f};
  EXPECT_EQ(encode_audio(samples, kRate, AudioFormat::pcm),
            std::string("\xFF\x7F\x00\x80\x00\x00\x00\x40", 8));
}

TEST(Audio, IsHeldToTheLimitWhetherOrNotItsHeaderTells) {
  for (const AudioFormat format : kFormats) {
    EXPECT_TRUE(fails_with([&] { audio_seconds(encode_audio(tone(440), kRate, format), {.seconds = 0.9}); },
                           {"0.9 seconds", "--max-audio-seconds"}));
    EXPECT_TRUE(
        fails_with([&] { decode_audio(streamed(format), {.seconds = 0.9}); }, {"--max-audio-seconds"}));
  }
  EXPECT_EQ(audio_seconds(streamed(AudioFormat::flac)), 0);
  EXPECT_EQ(audio_seconds(streamed(AudioFormat::mp3)), 0);
}

TEST(Audio, IsNeverPartial) {
  for (const AudioFormat format : kFormats) {
    const std::string file = encode_audio(tone(440), kRate, format);
    for (const size_t length : {file.size() / 3 + 1, file.size() - 9}) {
      EXPECT_TRUE(fails_with([&] { decode_audio(file.substr(0, length)); }, {"cut short"}))
          << content_type(format);
    }
  }
  const std::string opus = streamed(AudioFormat::opus);
  EXPECT_TRUE(fails_with([&] { decode_audio(opus + opus); }, {"several streams"}));
  EXPECT_TRUE(fails_with([&] { decode_audio(opus.substr(0, opus.rfind("OggS"))); }, {"no closing page"}));
  EXPECT_TRUE(fails_with([] { decode_audio(encode_audio({}, kRate, AudioFormat::wav)); }, {"no samples"}));
  EXPECT_TRUE(fails_with([] { decode_audio("....ftypM4A "); }, {"M4A", "WAV, FLAC, Ogg or MP3"}));
}

TEST(Audio, IsTheSameBetweenTags) {
  const std::string before = std::string("ID3\3\0\0\0\0\1\0", 10) + std::string(128, '\0');
  const std::string with_footer = std::string(
      "ID3\4\0\20\0\0\0\0"
      "3DI\4\0\20\0\0\0\0",
      20);
  const std::string after = "TAG" + std::string(125, ' ');
  for (const AudioFormat format : kFormats) {
    SCOPED_TRACE(content_type(format));
    const std::string file = encode_audio(tone(440), kRate, format);
    std::vector<std::string> tagged = {before + file, with_footer + file, file + after};
    if (format == AudioFormat::mp3)
      tagged.push_back(fmt::format("{}{}TAG+{:223}{}", std::string(300, '\0'), file, "", after));
    for (const std::string& one : tagged)
      EXPECT_TRUE(decode_audio(one).samples == decode_audio(file).samples);
  }
}

TEST(Audio, FramesThatTheDecoderMissesBehindATagAreAnError) {
  const std::string file = encode_audio(tone(440), kRate, AudioFormat::mp3);
  const std::string id3 = std::string("ID3\3\0\0\0\0\0\0", 10) + std::string(512, '\0');
  for (const std::string& tag :
       {id3, "APETAGEX" + std::string(24, '\0'), std::string("LYRICSBEGINla la000016LYRICS200")}) {
    EXPECT_TRUE(decode_audio(file + tag).samples == decode_audio(file).samples);
    EXPECT_TRUE(fails_with([&] { decode_audio(fmt::format("{0}{1}{0}", file, tag)); }, {"MP3", "damaged"}));
  }
}

// Searching all that is left for each of them would take many minutes.
TEST(Audio, HalfAMillionTagsAreSkipped) {
  const std::string file = encode_audio(tone(440), kRate, AudioFormat::mp3);
  std::string tagged = file;
  for (int tag = 0; tag < 500000; ++tag) tagged += "LYRICSBEGINLYRICS200";
  EXPECT_TRUE(decode_audio(tagged).samples == decode_audio(file).samples);
}

TEST(Audio, IsResampledAsItIsDecodedAndCountedAlike) {
  const std::string file = encode_audio(tone(440, 44100), 44100, AudioFormat::flac);
  for (const int rate : {1001, 16000, 44100, 48000})
    EXPECT_EQ(count_samples(file, {}, rate), decode_audio(file, {}, rate).samples.size());
  EXPECT_LT(largest_difference(decode_audio(file, {}, 16000).samples, tone(440, 16000)), 1e-3);
}

Audio resample(const Audio& audio, int rate) {
  Resampler resampler(audio.rate, rate);
  std::vector<float> samples = resampler.push(audio.samples);
  std::ranges::copy(resampler.finish(), std::back_inserter(samples));
  return {rate, samples};
}

TEST(Resample, KeepsWhatFitsAndRemovesWhatWouldAlias) {
  for (const int rate : {8000, 44100, 48000}) {
    const Audio audio = resample({rate, tone(3000, rate)}, 16000);
    ASSERT_EQ(audio.samples.size(), 16000);
    EXPECT_LT(largest_difference(audio.samples, tone(3000, 16000)), 1e-3);
  }
  EXPECT_LT(largest_difference(resample({44100, tone(8200, 44100)}, 16000).samples, tone(0, 16000)), 1e-5);
}

TEST(Resample, DoesNotDependOnThePieces) {
  const std::vector<float> samples = tone(440, 44100);
  for (const int rate : {kRate, 44100, 96000}) {
    Resampler resampler(44100, rate);
    std::vector<float> joined;
    for (size_t at = 0, count = 0; at < samples.size(); at += count, count = 3 * count + 1) {
      std::ranges::copy(resampler.push(std::span(samples).subspan(at, std::min(count, samples.size() - at))),
                        std::back_inserter(joined));
    }
    std::ranges::copy(resampler.finish(), std::back_inserter(joined));
    EXPECT_EQ(joined, resample({44100, samples}, rate).samples);
  }
}

TEST(LogMel, FindsAToneAboveItsFloor) {
  const LogMel log_mel({});
  EXPECT_EQ(log_mel.frames(160), 0);
  EXPECT_EQ(log_mel.frames(161), 1);
  const std::vector<float> features = log_mel(tone(1000, 16000));
  ASSERT_EQ(features.size(), 99 * 128);
  // 1000 Hz is 1000 mel, and the peaks of the bins are 22.0 mel apart.
  const auto frame = std::span(features).subspan(50 * 128, 128);
  EXPECT_EQ(std::ranges::max_element(frame) - frame.begin(), 44);
  EXPECT_FLOAT_EQ(log_mel(tone(0, 16000))[700], std::log(1e-3f));
  EXPECT_TRUE(fails_with([] { return LogMel({.fft_length = 400}); }, {"power of two"}));
}

}  // namespace
}  // namespace treadle
