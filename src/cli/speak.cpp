#include <unistd.h>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/sound_output.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"
#include "core/line_endings.h"
#include "core/log.h"
#include "core/system.h"
#include "engine/sampler.h"
#include "text/speech_text.h"
#include "treadle/speech.h"

namespace treadle {
namespace {

constexpr int kInterrupted = 130;
constexpr double kRedrawSeconds = 0.1;

/// The flags that give references.
class VoiceFlags {
 public:
  explicit VoiceFlags(Flags& flags) : flags_(flags) {
    flags.section("Voices (repeat the flags for more speakers)");
    flags.add("--ref-audio FILE", clips_, "A clip of at most 60 s whose voice to copy");
    flags.add("--ref-text TEXT", transcripts_,
              "What the clip says; start it with <|speaker:1|> for the second speaker");
    flags.add("--voice NAME", names_, "Instead: NAME.wav and NAME.txt in the next folder");
    flags.add("--voices-dir FOLDER", folder_, "Where --voice looks");
  }

  std::vector<Voice> read() const {
    flags_.require_with("--voice", "--voices-dir");
    flags_.require_with("--voices-dir", "--voice");
    flags_.forbid_with("--voice", "--ref-audio");
    if (clips_.size() > transcripts_.size())
      fail("each --ref-audio needs its transcript; give what it says with --ref-text");
    if (clips_.size() < transcripts_.size())
      fail("each --ref-text needs its clip; give that with --ref-audio");
    if (!names_.empty()) return read_voices(folder_, names_);
    std::vector<Voice> voices;
    for (size_t index = 0; index < clips_.size(); ++index) {
      check_speech_text(transcripts_[index], "--ref-text");
      voices.push_back({transcripts_[index], read_file(clips_[index])});
    }
    return voices;
  }

 private:
  const Flags& flags_;
  std::vector<std::string> clips_;
  std::vector<std::string> transcripts_;
  std::vector<std::string> names_;
  std::string folder_;
};

/// On standard error. A terminal sees it change, and anything else gets only its last state.
class ProgressLine {
 public:
  explicit ProgressLine(const ModelInfo& info)
      : frame_seconds_(static_cast<double>(info.frame_samples) / info.speech_rate) {}

  void update(const Speech& piece) {
    const bool last = piece.end != SpeechEnd::not_yet;
    if (!last && (!on_terminal_ || seconds_now() - drawn_at_ < kRedrawSeconds)) return;
    drawn_at_ = seconds_now();
    const Usage& usage = piece.usage;
    const std::string line = fmt::format(
        "Part {} of {}: {:.1f} s of speech, {} frames at {:.1f} frames/s, first sound after {:.0f} ms",
        std::min(piece.finished_parts + 1, piece.parts), piece.parts, usage.generated_tokens * frame_seconds_,
        usage.generated_tokens, usage.generation_rate(), 1000 * usage.prompt_seconds);
    fmt::print(stderr, "{}{}{}", on_terminal_ ? "\r\x1b[K" : "", piece.error ? "" : line,
               last && !piece.error ? "\n" : "");
  }

 private:
  double frame_seconds_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  double drawn_at_ = 0;
};

void warn_of_shortfall(const SpeechRequest& request, const Speech& speech) {
  const int frames = speech.usage.generated_tokens;
  if (speech.stalled_parts > 0) {
    warn(
        "the model stalled in {} of {} parts and was cut off, so some text may be unsaid; try another "
        "--seed, or a reference",
        speech.stalled_parts, speech.parts);
  }
  if (speech.end == SpeechEnd::length && frames != request.max_frames)
    warn("the context ran out after {} frames; use shorter references, or raise --context-size", frames);
  if (speech.end == SpeechEnd::stop && frames == 0)
    warn("the model said nothing; try another --seed, or a longer text");
}

std::string read_text(const Flags& flags, const std::string& text, const std::string& file) {
  flags.forbid_with("--text", "--text-file");
  if (flags.given("--text-file")) return as_typed(read_text_file(file));
  if (!flags.given("--text")) fail("give the text to say with --text or --text-file");
  return text == "-" ? as_typed(read_standard_input()) : text;
}

}  // namespace

int run_speak(Arguments arguments) {
  std::string name;
  std::string text;
  std::string text_file;
  SpeechRequest request;
  Request adapted;
  SoundOutput::Settings output;
  bool verbose = true;
  Flags flags("speak", "Turns text into speech, with a model of the family fish_omni.",
              "  treadle speak --model ./drama-3 -q --text 'Good morning.' -o morning.wav\n"
              "  treadle speak --model ./drama-3 -q --text-file story.txt --ref-audio me.wav --ref-text "
              "'What I said.' |\n"
              "      aplay -f S16_LE -r 44100\n");
  flags.section("Speech");
  flags.add("--model NAME", name, "A folder or a Hugging Face id");
  flags.add("--text TEXT", text, "What to say; - reads standard input");
  flags.add("--text-file FILE", text_file, "The same from a file");
  flags.add("--output, -o FILE", output.path, "Default: -, which is standard output");
  flags.add("--format NAME", output.format,
            "wav, pcm, flac, mp3 or opus (default: by the file's extension; pcm to a pipe)");
  flags.add_count("--sample-rate N", output.rate, 8000, "Default: the model's, which is 44100");
  flags.add_count("--max-new-tokens, --max-tokens, -m N", request.max_frames, 1,
                  "Stop after so many frames, at 21.5 a second");
  flags.add("--verbose BOOL", verbose, "Show the progress line (default: true)");
  const VoiceFlags voices(flags);
  flags.section("Sampling");
  flags.add("--seed N", request.seed, "Default: a fresh one");
  flags.add("--temp, --temperature X", request.temperature, "Default: 1");
  flags.add("--top-k N", request.top_k, "Default: 30; 0 is off");
  flags.add("--top-p X", request.top_p, "Default: 0.9");
  LoadFlags load(flags);
  load.add_adapter_flag(&adapted);
  load.add_disk_cache();
  if (!flags.parse(arguments)) return 0;

  // Nobody should wait for a model to load to hear of a mistake.
  if (name.empty()) fail("give a speech model with --model");
  request.text = read_text(flags, text, text_file);
  check_speech_text(request.text, "the text");
  check_sampling({.temperature = request.temperature, .top_k = request.top_k, .top_p = request.top_p}, 1);
  request.voices = voices.read();
  request.adapter = adapted.adapter;
  SoundOutput::check(output);

  Model model = load.load(name);
  std::optional<SoundOutput> sound;
  ProgressLine progress(model.info());
  const InterruptCatcher interrupt(true);
  const Speech speech = model.speak(request, [&](const Speech& piece) {
    if (!sound) sound.emplace(output, model.info().speech_rate);
    sound->write(piece.samples);
    if (verbose) progress.update(piece);
    return !interrupt.caught();
  });
  if (sound) sound->finish();
  warn_of_shortfall(request, speech);
  return speech.end == SpeechEnd::cancelled ? kInterrupted : 0;
}

}  // namespace treadle
