#include "cli/sound_output.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"

namespace treadle {
namespace {

constexpr int kHighestRate = 192'000;

bool is_stream(const std::string& path) {
  return path == "-" || (path_exists(path) && !std::filesystem::is_regular_file(path)) ||
         path.starts_with("/dev/stdout");
}

AudioFormat format_of(const SoundOutput::Settings& settings) {
  if (!settings.format.empty()) {
    if (const auto format = find_audio_format(settings.format)) return *format;
    fail("--format must be wav, pcm, flac, mp3 or opus, not '{}'", settings.format);
  }
  std::string extension = settings.path.substr(settings.path.rfind('.') + 1);
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (const auto format = find_audio_format(extension)) return *format;
  if (is_stream(settings.path)) return AudioFormat::pcm;
  fail("{} does not end in .wav, .pcm, .flac, .mp3 or .opus; rename it or give --format", settings.path);
}

}  // namespace

void SoundOutput::check(const Settings& settings) {
  if (is_directory(settings.path)) fail("{} is a folder; give -o the name of a file", settings.path);
  if (settings.rate > kHighestRate) fail("--sample-rate must be at most {}", kHighestRate);
  const AudioFormat format = format_of(settings);
  if (settings.rate > 0) AudioWriter::create(format, settings.rate);
  if (settings.path == "-" && isatty(STDOUT_FILENO) != 0)
    fail("give a file with -o, or send the output into a pipe");
  if (!is_stream(settings.path)) File::create(StagedPath::file(settings.path).path());
}

SoundOutput::SoundOutput(const Settings& settings, int rate)
    : path_(settings.path),
      resampler_(rate, settings.rate > 0 ? settings.rate : rate),
      writer_(AudioWriter::create(format_of(settings), settings.rate > 0 ? settings.rate : rate)) {
  // NOLINTNEXTLINE(modernize-make-unique): it cannot be moved
  if (!is_stream(path_)) staged_.reset(new StagedPath(StagedPath::file(path_)));
  if (path_ != "-") file_.open(staged_ ? staged_->path() : path_, std::ios::binary);
}

void SoundOutput::write(std::span<const float> samples) {
  put(writer_->write(resampler_.push(samples)));
}

void SoundOutput::finish() {
  put(writer_->write(resampler_.finish()));
  put(writer_->finish());
  if (!staged_) return;
  file_.seekp(0);
  put(writer_->final_header());
  staged_->commit();
}

void SoundOutput::put(const std::string& bytes) {
  if (path_ == "-") return print(bytes);
  if (!(file_ << bytes << std::flush))
    fail(ErrorKind::unavailable, "cannot write {}: {}", path_, std::strerror(errno));
}

}  // namespace treadle
