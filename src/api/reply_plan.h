#pragma once

#include "api/model_state.h"
#include "text/reply/reply_guide.h"

namespace treadle {

/// How one request's output is read, and what it is held to.
struct ReplyPlan {
  ReplySyntax syntax;
  std::optional<ReplyGuide> guide;
  bool in_blocks = false;  ///< Its tokens are resolved many at once, so nothing can guide them.  ///< Absent
                           ///< for plain text in no format.
};

/// Throws for settings that cannot be met. Any grammar is compiled here, and not on the engine's thread.
ReplyPlan plan_reply(const Request& request, std::span<const int32_t> prompt,
                     const std::vector<int32_t>& end_tokens, bool in_blocks, const Model::State& model);

}  // namespace treadle
