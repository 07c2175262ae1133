#pragma once

#include "server/call.h"

namespace treadle {

/// The fields that chat and plain completions share, over the server's defaults: everything of a request but
/// its prompt and its log-probabilities. Refuses the known fields that cannot be honoured.
Request read_settings(const Call& call);

/// The field `n`.
int read_choices(const Call& call);

/// A number of alternatives for each token, within the server's cap.
std::optional<int> read_alternatives(const Call& call, const Field& field);

/// `logprobs` as a switch, with `top_logprobs`. Gives -1 if they are off.
int read_logprobs_switch(const Call& call);

Chat read_chat(const Call& call);

}  // namespace treadle
