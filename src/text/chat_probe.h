#pragma once

#include <optional>
#include <string>

#include "core/json.h"

// Templates do not declare what they read. These make the short conversations by which that is found out.
namespace treadle::probe {

constexpr std::string_view kWord = "Zq7Probe";
constexpr std::string_view kCallId = "call00001";  // Mistral's templates insist on nine characters

/// Nothing when the template fails.
using Rendered = std::optional<std::string>;

bool holds(const Rendered& text, std::string_view part);

Json message_from(std::string_view role, const Json& content);
Json tools(std::string_view name = "find");
/// An assistant's call of the tool "find", without content, and its result.
Json call(const Json& arguments, std::string_view id = kCallId);
Json result(const Json& content, std::string_view id = kCallId);
/// A question, a call and its result.
Json tool_exchange(const Json& arguments, const Json& content = "Found.");

}  // namespace treadle::probe
