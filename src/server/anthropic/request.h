#pragma once

#include "server/call.h"

namespace treadle {

/// The conversation of a request to Anthropic's Messages API.
Chat read_anthropic_chat(const Call& call);

}  // namespace treadle
