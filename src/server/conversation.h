#pragma once

#include "server/call.h"
#include "server/media/attachments.h"

namespace treadle {

/// Builds messages in the shape of OpenAI's chat API. What the assistant says in a row becomes one message.
class Transcript {
 public:
  /// Contents are strings or, except for the assistant's, lists of parts.
  void add_message(std::string_view role, const Json& content);
  void add_reasoning(std::string_view text);
  void add_call(std::string_view id, std::string_view name, std::string_view arguments);
  void add_result(std::string_view call_id, const Json& content);

  Json messages() const;
  /// Whether the last message is the assistant's, and calls nothing.
  bool ends_in_answer() const;

 private:
  /// An assistant's texts grow outside its message, where each addition would copy them.
  struct Turn {
    Json message;
    std::string text;
    std::string reasoning;
  };

  Turn& assistant_turn();

  std::vector<Turn> turns_;
};

/// Puts a line break between the parts of a text.
void append_part(std::string& text, std::string_view part);

/// A string as it is, or the texts that `text_of` finds in a list of parts.
std::string joined_text(const Field& content, std::string (*text_of)(const Field& part));

/// The same if there are no media, and otherwise a list of parts for a `Chat`.
Json read_content(const Field& content, std::string (*text_of)(const Field& part), Attachments& attachments);
Json read_parts(std::span<const Field> parts, std::string (*text_of)(const Field& part),
                Attachments& attachments);

/// The text of a part in one of OpenAI's shapes. Refuses any other part.
std::string text_of_part(const Field& part);

/// A tool in the shape of OpenAI's chat API.
Json function_tool(std::string_view name, std::string_view description, const Field& schema, bool strict);

/// Logs that a tool is left out because it would have to run on the server.
void skip_hosted_tool(const Call& call, const Field& tool);

/// `tool_choice` as a word or a named function, and `parallel_tool_calls`, in both of OpenAI's APIs.
ToolChoice read_tool_choice(const Field& body);

/// Refuses a text that is far beyond the context, before time and memory go into tokenising it.
void check_prompt_bytes(const Call& call, std::string_view field, size_t bytes);

/// Adds what every protocol takes alike, over the server's defaults: the reasoning settings and the
/// template's variables. `tools` is a list, or null.
Chat make_chat(const Call& call, const Json& messages, const Attachments& attachments, const Json& tools,
               ToolChoice choice);

}  // namespace treadle
