#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "treadle/model.h"

// Text to speech, with `Model::speak` and `Model::submit_speech`. Sound comes in frames, each of which is
// `ModelInfo::frame_codes` codes and `ModelInfo::frame_samples` samples.

namespace treadle {

/// A reference: a recording of at most a minute whose voice is to be copied.
struct Voice {
  /// What is said in it. A leading tag such as <|speaker:1|> gives the voice to that speaker, and not to
  /// speaker 0.
  std::string transcript;
  std::string audio;           ///< The contents of a WAV, FLAC, Ogg or MP3 file.
  std::vector<int32_t> codes;  ///< Instead of the audio: [frame][code].
};

/// The voices in a folder, in order. Each is an audio file NAME.wav (or .flac, .ogg, .opus, .mp3) with
/// NAME.txt or NAME.lab.
TREADLE_API std::vector<std::string> list_voices(const std::string& folder);
/// Reads some of them, for speakers 0, 1 and so on.
TREADLE_API std::vector<Voice> read_voices(const std::string& folder, std::span<const std::string> names);

struct SpeechRequest {
  /// Tags from <|speaker:0|> to <|speaker:15|> change the speaker. A long text is said in parts.
  std::string text;
  std::vector<Voice> voices;

  /// For each code. A first code that repeats a recent one is drawn again at temperature 1, whatever these
  /// say.
  float temperature = 1;
  int top_k = 30;                ///< 0 is off.
  float top_p = 0.9F;            ///< The candidate that crosses it is dropped, unless it is the likeliest.
  std::optional<uint64_t> seed;  ///< Without one, each request gets a fresh seed.
  int max_frames = -1;           ///< Of the whole text; -1 for no limit.
  int min_frames = 0;            ///< The model cannot stop sooner.

  std::string adapter;  ///< These three as in a Request.
  std::string tenant;
  bool use_cache = true;

  /// Instead of the text and the voices, the whole prompt: each row's token, and then its codes or zeros.
  std::vector<int32_t> prompt_rows;
  std::vector<int32_t> forced_codes;  ///< [frame][code]: the first frames, which are then not drawn.
  /// Runs on the engine's thread for each frame that is drawn or forced, and for the end of each part. The
  /// logits are that of the end, then those of each value of the first code, of the second code, and so on.
  std::function<void(int frame, std::span<const float> logits)> on_logits;
};

enum class SpeechEnd {
  not_yet,
  stop,     ///< The whole text was said.
  length,   ///< `max_frames`, or the end of the context.
  stalled,  ///< A part went on far longer than its text needs and was cut off, so some of the text may be
            ///< unsaid.
  cancelled,
  failed,
};

/// All of a request's sound, or the next piece of it. The last piece has an end and no sound.
struct Speech {
  std::vector<float> samples;  ///< One channel at `ModelInfo::speech_rate`, from -1 to 1.
  std::vector<int32_t> codes;  ///< [frame][code]
  SpeechEnd end = SpeechEnd::not_yet;
  std::optional<Error> error;  ///< If it failed.

  // So far:
  Usage usage;  ///< Over all parts. Generated tokens are frames, and the first token is the first sound.
  int parts = 0;
  int finished_parts = 0;
  int stalled_parts = 0;
};

}  // namespace treadle
