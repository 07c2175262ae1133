#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "treadle/error.h"

namespace treadle {

struct Token {
  struct Alternative {
    int32_t id = 0;
    float logprob = 0;
  };

  int32_t id = 0;
  /// Under the model's raw distribution. NaN if none was asked for, and for a prompt's first token.
  float logprob = 0;
  std::vector<Alternative> alternatives;  ///< Likeliest first.
};

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;          ///< The part of the prompt that came from the prefix cache.
  int read_tokens = 0;            ///< The part of the prompt that is done so far, cached or computed.
  int generated_tokens = 0;       ///< An end token counts.
  double prompt_seconds = 0;      ///< From submission to the first token.
  double generation_seconds = 0;  ///< From the first token to the latest.

  /// Tokens a second, and 0 over no time. Cached tokens and the first generated one do not count.
  double prompt_rate() const {
    return prompt_seconds > 0 ? (read_tokens - cached_tokens) / prompt_seconds : 0;
  }
  double generation_rate() const {
    return generation_seconds > 0 ? (generated_tokens - 1) / generation_seconds : 0;
  }
};

enum class Finish {
  stop,    ///< An end token or a stop string.
  length,  ///< `max_tokens`, the end of the context, or the end of a prompt that was only to be read.
  cancelled,
  failed,
};

/// One thing that happened to a request. Later releases may add kinds; skip those that you do not know.
struct Event {
  enum class Kind {
    progress,      ///< More of the prompt has been read.
    prompt_token,  ///< With `score_prompt`, for each token of the prompt.
    token,
    end,  ///< Always a request's last event.
  };

  Kind kind = Kind::progress;
  size_t index = 0;  ///< The request's place among those submitted with it.
  Usage usage;
  Token token;
  /// Of a token or the end: new text of the reply, always valid UTF-8. Text that may be the start of a
  /// character or a stop string comes with a later event.
  std::string text;

  Finish finish = Finish::stop;
  std::string stop_string;     ///< The one that matched, if any.
  std::optional<Error> error;  ///< Why it failed.
};

/// All of a request's events in one.
struct Reply {
  std::string text;
  std::vector<Token> tokens;
  std::vector<Token> prompt_tokens;
  Finish finish = Finish::stop;
  std::string stop_string;
  std::optional<Error> error;
  Usage usage;

  void add(const Event& event);
};

}  // namespace treadle
