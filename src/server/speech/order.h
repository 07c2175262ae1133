#pragma once

#include "media/audio_writer.h"
#include "server/call.h"
#include "treadle/speech.h"

namespace treadle {

/// What the body of a request for speech asks for.
struct SpeechOrder {
  enum class Delivery : uint8_t {
    whole,   ///< One file, whose header states its length.
    audio,   ///< The file's bytes as they come.
    events,  ///< The same in server-sent events.
  };

  SpeechRequest request;
  std::string voice_field;  ///< Blamed for a reference that cannot be used.
  AudioFormat format = AudioFormat::mp3;
  int rate = 0;
  Delivery delivery = Delivery::audio;
};

/// Fetches the references too, so it is not for the I/O thread.
SpeechOrder read_speech_order(const Call& call);

}  // namespace treadle
