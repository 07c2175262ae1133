#pragma once

#include "engine/decoding.h"

namespace treadle {

/// Draws token after token. With a drafter a step also runs guesses at the next ones, and goes on drawing
/// from their rows for as long as they prove right. Each token is drawn just as it would be without them.
std::unique_ptr<Decoding> make_token_decoding(const DecodingTools& tools);

}  // namespace treadle
