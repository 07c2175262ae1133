#pragma once

#include <string>

#include "core/json.h"

// Reading the messages of OpenAI's chat API, in all the shapes that clients give them.
namespace treadle {

/// Throws unless these are messages with roles, whose calls are lists of objects.
void check_messages(const Json& messages);

bool is_from(const Json& message, std::string_view role);
bool is_instruction(const Json& message);
bool has_calls(const Json& message);
/// From `reasoning_content`, `thinking` or `reasoning`; null if there is none.
const Json& reasoning_of(const Json& message);
void erase_reasoning(Json& message);

/// The object with the name, in a call or a tool.
const Json& function_of(const Json& call);
Json& function_of(Json& call);
/// Always an object. A reply that was cut short leaves arguments that are not JSON, and its conversation must
/// still render.
Json decoded_arguments(const Json& arguments);

Json text_parts(const Json& text);
/// A tool's result may be any other list, which the template is left to print.
bool is_part_list(const Json& content);
bool is_media_part(const Json& part);
bool is_empty_content(const Json& content);
/// A string if neither has parts. The separator stands only between contents that are not empty.
Json joined_content(const Json& first, const Json& second, std::string_view separator = "\n\n");

}  // namespace treadle
