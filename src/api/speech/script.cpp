#include "api/speech/script.h"

#include <algorithm>

#include "api/speech/clips.h"
#include "core/error.h"
#include "models/speech/speech_network.h"
#include "text/speech_text.h"

namespace treadle {
namespace {

constexpr size_t kMostTextBytes = 1'000'000;

/// The model sometimes falls silent and never ends. It says about a byte in two frames, so this allows twice
/// that and some seconds of pauses, up to the 600 frames that Fish Audio allows a full part.
int most_frames_for(std::string_view text) {
  const auto bytes = static_cast<int>(text.size());
  return std::min(160 + 4 * bytes, std::max(600, 2 * bytes));
}

void check_text(std::string_view text, std::string_view name) {
  if (text.size() > kMostTextBytes)
    fail("{} has {} bytes, but may have only {}", name, text.size(), kMostTextBytes);
  check_speech_text(text, name);
}

void check_voices(std::span<const Voice> voices) {
  if (voices.size() > kMostSpeakers)
    fail("there are {} references, but there may be only {}", voices.size(), kMostSpeakers);
  for (size_t number = 1; const Voice& voice : voices) {
    if (voice.transcript.empty())
      fail("the transcript of reference {} is missing; give what its clip says", number);
    check_text(voice.transcript, fmt::format("the transcript of reference {}", number));
    if (voice.audio.empty() && voice.codes.empty()) fail("the clip of reference {} is empty", number);
    if (!voice.audio.empty() && !voice.codes.empty())
      fail("the clip of reference {} is given as both audio and codes", number);
    ++number;
  }
}

class ScriptWriter {
 public:
  explicit ScriptWriter(const Model::State& model)
      : model_(model), network_(*as_speech(*model.network->network)) {}

  Script from_text(const SpeechRequest& request) const {
    check_text(request.text, "the text");
    check_voices(request.voices);
    for (const char* token : {"<|im_start|>", "<|im_end|>", "<|voice|>"}) {
      if (!model_.codec().tokenizer().id_of(token))
        fail("the tokenizer of {} lacks {}; use the model's own", model_.info.name, token);
    }
    Script script{.instructions = instructions(request)};
    add_text(script.closing, {"<|im_end|>\n"});
    for (const std::string& text : split_speech_text(request.text)) {
      Script::Part& part = script.parts.emplace_back(Script::Part{.most_frames = most_frames_for(text)});
      add_text(part.rows, {"<|im_start|>user\n", with_speaker(text), "<|im_end|>\n",
                           "<|im_start|>assistant\n<|voice|>"});
    }
    return script;
  }

  Script from_rows(std::span<const int32_t> numbers) const {
    const SpeechAlphabet& alphabet = network_.alphabet();
    const size_t width = 1 + alphabet.codes;
    if (numbers.size() % width != 0 || numbers.size() < 2 * width)
      fail("prompt_rows must be two or more rows of {} numbers", width);
    Script::Part part{.most_frames = 600};
    for (; !numbers.empty(); numbers = numbers.subspan(width)) {
      const SpeechRow frame = frames_of(numbers.subspan(1, alphabet.codes), alphabet, "prompt_rows")[0];
      const int32_t token = numbers[0];
      const bool valid = alphabet.is_frame(token) ? token == frame.token
                                                  : is_text(token) && frame.codes == SpeechRow{}.codes;
      if (!valid)
        fail("prompt_rows has the token {} in row {}, which does not go with its codes", token,
             part.rows.size());
      part.rows.push_back({token, frame.codes});
    }
    return {.parts = {part}};
  }

 private:
  bool is_text(int32_t token) const {
    return token >= 0 && token < network_.tokens() && !network_.alphabet().is_frame(token);
  }

  /// Each is tokenised alone, as in training; joined, they would give other tokens at the seams.
  void add_text(SpeechRows& rows, std::initializer_list<std::string_view> texts) const {
    for (const std::string_view text : texts) {
      for (const int32_t token : model_.codec().tokenizer().encode(text, false)) {
        if (!is_text(token))
          fail("the tokenizer of {} gives the token {}, which is not one of the model's for text",
               model_.info.name, token);
        rows.push_back({token});
      }
    }
  }

  SpeechRows instructions(const SpeechRequest& request) const {
    SpeechRows rows;
    add_text(rows,
             {"<|im_start|>system\n",
              request.voices.empty() ? "convert the provided text to speech"
                                     : "convert the provided text to speech reference to the following:"});
    for (int number = 1; const Voice& voice : request.voices) {
      add_text(rows, {fmt::format("\n\n[Reference {}]\nText: {}\nSpeech: ", number,
                                  as_transcript(voice.transcript))});
      const std::string name = fmt::format("the clip of reference {}", number++);
      const std::vector<int32_t> codes =
          voice.audio.empty() ? voice.codes : model_.clips->codes_of(voice.audio, name, request.tenant);
      const int frames = static_cast<int>(codes.size() / network_.alphabet().codes);
      const double seconds =
          static_cast<double>(frames - 1) * model_.info.frame_samples / model_.info.speech_rate;
      if (seconds > kLongestClipSeconds)
        fail("{} is too long, at {} frames; cut it to {} s or less", name, frames, kLongestClipSeconds);
      std::ranges::copy(frames_of(codes, network_.alphabet(), name), std::back_inserter(rows));
    }
    add_text(rows, {"<|im_end|>\n"});
    return rows;
  }

  const Model::State& model_;
  const SpeechNetwork& network_;
};

}  // namespace

Script script_of(const SpeechRequest& request, const Model::State& model) {
  if (request.prompt_rows.empty()) return ScriptWriter(model).from_text(request);
  if (!request.text.empty() || !request.voices.empty()) fail("prompt_rows cannot go with a text or voices");
  return ScriptWriter(model).from_rows(request.prompt_rows);
}

SpeechRows frames_of(std::span<const int32_t> codes, const SpeechAlphabet& alphabet, std::string_view name) {
  if (codes.size() % alphabet.codes != 0)
    fail("{} has {} codes, but each frame needs {}", name, codes.size(), alphabet.codes);
  SpeechRows rows(codes.size() / alphabet.codes);
  for (size_t index = 0; index < codes.size(); ++index) {
    if (codes[index] < 0 || codes[index] >= alphabet.code_values)
      fail("{} has the code {}, which is out of range; codes run from 0 to {}", name, codes[index],
           alphabet.code_values - 1);
    rows[index / alphabet.codes].codes[index % alphabet.codes] = codes[index];
  }
  for (SpeechRow& row : rows) row.token = alphabet.first_frame_token + row.codes[0];
  return rows;
}

}  // namespace treadle
