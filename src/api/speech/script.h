#pragma once

#include "api/model_state.h"
#include "backend/speech_ops.h"
#include "treadle/speech.h"

namespace treadle {

using SpeechRows = std::vector<SpeechRow>;

/// The rows from which a request's prompts are put together. A prompt is the instructions, any earlier parts,
/// each with its frames and the closing, and then the part to be said.
struct Script {
  struct Part {
    SpeechRows rows;
    int most_frames = 0;  ///< More than its text can need.
  };

  SpeechRows instructions;  ///< With the references.
  std::vector<Part> parts;
  SpeechRows closing;
};

/// Checks the text and the voices, and encodes their clips.
Script script_of(const SpeechRequest& request, const Model::State& model);

/// From [frame][code]. Errors start with `name`.
SpeechRows frames_of(std::span<const int32_t> codes, const SpeechAlphabet& alphabet, std::string_view name);

}  // namespace treadle
