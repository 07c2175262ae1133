#pragma once

#include "engine/decoding.h"

namespace treadle {

/// Draws token after token.
std::unique_ptr<Decoding> make_token_decoding(const DecodingTools& tools);

}  // namespace treadle
