#pragma once

#include "server/call.h"

namespace treadle {

/// Builds messages in the shape of OpenAI's chat API. What the assistant says in a row becomes one message.
class Transcript {
 public:
  void add_text(std::string_view role, std::string_view text);
  void add_reasoning(std::string_view text);
  void add_call(std::string_view id, std::string_view name, std::string_view arguments);
  void add_result(std::string_view call_id, std::string_view text);

  const Json& messages() const { return messages_; }
  /// Whether the last message is the assistant's, and calls nothing.
  bool ends_in_answer() const;

 private:
  Json& assistant_message();

  Json messages_ = Json::array();
};

/// Puts a line break between the parts of a text.
void append_part(std::string& text, std::string_view part);

/// A string as it is, or the texts that `text_of` finds in a list of parts.
std::string joined_text(const Field& content, std::string (*text_of)(const Field& part));

/// The text of a part in one of OpenAI's shapes. Refuses other media.
std::string text_of_part(const Field& part);

/// A tool in the shape of OpenAI's chat API.
Json function_tool(std::string_view name, std::string_view description, const Field& schema, bool strict);

/// Logs that a tool is left out because it would have to run on the server.
void skip_hosted_tool(const Call& call, const Field& tool);

/// `tool_choice` as a word or a named function, and `parallel_tool_calls`, in both of OpenAI's APIs.
ToolChoice read_tool_choice(const Field& body);

/// Adds what every protocol takes alike, over the server's defaults: the reasoning settings and the
/// template's variables. `tools` is a list, or null.
Chat make_chat(const Call& call, const Json& messages, const Json& tools, ToolChoice choice);

}  // namespace treadle
