#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "treadle/error.h"
#include "treadle/export.h"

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
  int reasoning_tokens = 0;  ///< The part of the generated tokens that is reasoning, with its delimiters.
  int draft_rounds = 0;      ///< Steps in which drafts were checked.
  int drafted_tokens = 0;
  int accepted_drafts = 0;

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
  tool_calls,  ///< As `stop`, after at least one call; all of the reply's calls are complete.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  ///< A JSON object, or the start of one if the call is not complete.
  bool complete = false;
};

/// A part of a tool call. One call's parts all come before the next call's.
struct ToolCallDelta {
  size_t index = 0;  ///< The call's place in the reply, from 0.
  std::string id;    ///< The id and the name are in a call's first part, and in no other.
  std::string name;
  std::string arguments;  ///< More of the arguments, in valid UTF-8.
  bool complete = false;  ///< Set in the last part, unless the call is cut short.
};

/// One thing that happened to a request. Later releases may add kinds; skip those that you do not know.
struct Event {
  enum class Kind {
    progress,      ///< More of the prompt has been read.
    prompt_token,  ///< With `score_prompt`, for each token of the prompt.
    token,
    end,    ///< Always a request's last event.
    block,  ///< With `report_blocks`, after each denoising step.
  };

  Kind kind = Kind::progress;
  size_t index = 0;  ///< The request's place among those submitted with it.
  Usage usage;
  Token token;
  /// Of a token or the end: new text of the answer, always valid UTF-8. Text that may be the start of a
  /// character or a stop string comes with a later event.
  std::string text;

  Finish finish = Finish::stop;
  std::string stop_string;     ///< The one that matched, if any.
  std::optional<Error> error;  ///< Why it failed.

  /// Of a token or the end, in the reply to a conversation. Within one event, the reasoning comes first, then
  /// `text`, then the calls.
  std::string reasoning;
  std::vector<ToolCallDelta> tool_calls;

  /// What would follow the reply's tokens so far, as it stands: -1 where nothing is settled yet.
  std::vector<int32_t> block;

  bool from_draft = false;  ///< Of a token: a drafter had proposed it.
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
  std::string reasoning;
  std::vector<ToolCall> tool_calls;

  TREADLE_API void add(const Event& event);
};

}  // namespace treadle
