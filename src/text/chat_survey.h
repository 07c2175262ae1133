#pragma once

#include <functional>

#include "text/chat_probe.h"
#include "text/chat_repairs.h"

namespace treadle {

/// Renders messages, after giving each the shape that the template reads. The tools and variables may be
/// null.
using ProbeRenderer =
    std::function<probe::Rendered(const Json& messages, const Json& tools, const Json& variables)>;

/// Finds a template's formats for reasoning and calls, and the repairs that it needs. A repair is adopted
/// only if a short conversation goes wrong without it and right with it. `tool_parser_type` may be empty.
ChatRepairs survey_template(const ProbeRenderer& render, std::string_view source,
                            std::string_view tool_parser_type);

/// The variables through which one template is told whether and how hard to reason.
class ThinkingControls {
 public:
  explicit ThinkingControls(const ProbeRenderer& render);

  /// Throws for an unknown effort.
  Json variables(std::optional<bool> enabled, std::string_view effort) const;

 private:
  std::vector<std::string> switches_ = {"enable_thinking"};
  std::string effort_variable_ = "reasoning_effort";
  std::vector<int> levels_;  ///< Those that the template knows; none if it takes any.
};

/// From 0 for "none" upwards. Throws for an unknown effort.
int effort_level(std::string_view effort);

/// Whether these settings turn reasoning on or off. An effort turns it on, unless it is "none".
std::optional<bool> wants_thinking(std::optional<bool> enabled, std::string_view effort);

}  // namespace treadle
