#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/json.h"
#include "text/marked_text.h"
#include "text/reply/reasoning_format.h"
#include "text/reply/tool_format.h"

namespace treadle {

/// A conversation in the shape of OpenAI's chat API. A null member is absent.
struct ChatInput {
  Json messages;
  Json tools;
  Json variables;  ///< Further template variables, such as `enable_thinking`.
  bool add_generation_prompt = true;
  /// Ends the prompt inside the last message, for the model to go on with; no generation prompt is added.
  bool continue_final_message = false;
  /// As in `Reasoning`. They set the variables that the template reads, unless `variables` does.
  std::optional<bool> thinking;
  std::string effort;
};

/// A model's Jinja chat template, which renders as in Hugging Face transformers. Messages are first given
/// the shape that the template can read (docs/templates.md). Rendering may run on several threads at once.
class ChatTemplate {
 public:
  /// The template of a checkpoint folder, if it has one. A `tool_parser_type`, here or in
  /// tokenizer_config.json, names the format of tool calls.
  static std::optional<ChatTemplate> load(const std::string& folder, std::string_view tool_parser_type = {});
  /// Takes only `bos_token` and its like from `folder`, which may be empty. Errors start with `name`.
  static ChatTemplate from_text(std::string source, const std::string& folder,
                                const std::string& name = "chat template",
                                std::string_view tool_parser_type = {});

  /// The text of the default template.
  const std::string& source() const;

  /// The prompt, in which the bytes that came from user and tool messages are marked.
  MarkedText render(const ChatInput& input) const;

  /// How the model writes calls; null if the template writes them in an unknown way.
  const ToolFormat* tool_format() const;
  const std::optional<ReasoningFormat>& reasoning_format() const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace treadle
