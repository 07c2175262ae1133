#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "treadle/model.h"

// For those who render prompts themselves, and so get a reply as plain text. The reply to a Chat is already
// divided into reasoning, text and calls.

namespace treadle {

/// The tags around the parts of a model's replies. Each is empty if the model has no such tag.
struct Markup {
  std::string reasoning_start;
  std::string reasoning_end;
  std::string calls_start;
  std::string calls_end;
};

TREADLE_API Markup markup_of(Model& model);

/// The calls in a reply, without ids. `tools`, as in a Chat, tells the types of arguments and may be empty.
TREADLE_API std::vector<ToolCall> parse_tool_calls(Model& model, std::string_view reply,
                                                   std::string_view tools = {});

}  // namespace treadle
