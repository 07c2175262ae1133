#pragma once

#include "server/speech/order.h"

namespace treadle {

/// Submits an order to the call's model, or throws before anything is sent. The sound then follows by itself,
/// and a disconnect or a timeout cancels the work. Not for the I/O thread.
void relay_speech(const SharedCall& call, const SpeechOrder& order);

}  // namespace treadle
