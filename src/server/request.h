#pragma once

#include "server/generation.h"

namespace treadle {

/// What a protocol calls the fields that differ only in name.
struct FieldNames {
  std::string_view limit = "max_completion_tokens";  ///< `max_tokens` stands in for it.
  std::string_view stop = "stop";
};

/// Another server's field that would change the answer.
struct Unsupported {
  std::string_view name;
  std::string_view harmless = "null";  ///< The value, as JSON, that asks for nothing.
};

void refuse_unsupported(const Field& body, std::span<const Unsupported> fields);

std::optional<uint64_t> read_seed(const Field& field);

/// The fields that all protocols share, over the server's defaults: everything of a request but its prompt
/// and its log-probabilities. Refuses the known fields that cannot be honoured.
Request read_settings(const Call& call, const FieldNames& names = {});

/// The settings and `stream`, for a protocol that has one choice and no log-probabilities.
Order order_of_one(const Call& call, const FieldNames& names);

/// The field `n`.
int read_choices(const Call& call);

/// A number of alternatives for each token, within the server's cap.
std::optional<int> read_alternatives(const Call& call, const Field& field);

/// `logprobs` as a switch, with `top_logprobs`. Gives -1 if they are off.
int read_logprobs_switch(const Call& call);

Chat read_chat(const Call& call);

}  // namespace treadle
