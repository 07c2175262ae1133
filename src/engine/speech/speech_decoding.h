#pragma once

#include "engine/decoding.h"

namespace treadle {

/// A frame in each step, for a model that has a codec. Every job must have a SpeechListener.
std::unique_ptr<Decoding> make_speech_decoding(const DecodingTools& tools);

}  // namespace treadle
