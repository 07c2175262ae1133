#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/json.h"
#include "text/marked_text.h"

namespace treadle {

/// A conversation in the shape of OpenAI's chat API. A null member is absent.
struct ChatInput {
  Json messages;
  Json tools;
  Json variables;  ///< Further template variables, such as `enable_thinking`.
  bool add_generation_prompt = true;
  /// Ends the prompt inside the last message, for the model to go on with; no generation prompt is added.
  bool continue_final_message = false;
};

/// A model's Jinja chat template, which renders as in Hugging Face transformers. Messages are first given
/// the shape that the template can read (docs/templates.md). Rendering may run on several threads at once.
class ChatTemplate {
 public:
  /// The template of a checkpoint folder, if it has one.
  static std::optional<ChatTemplate> load(const std::string& folder);
  /// Takes only `bos_token` and its like from `folder`, which may be empty. Errors start with `name`.
  static ChatTemplate from_text(std::string source, const std::string& folder,
                                const std::string& name = "chat template");

  /// The text of the default template.
  const std::string& source() const;

  /// The prompt, in which the bytes that came from user and tool messages are marked.
  MarkedText render(const ChatInput& input) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace treadle
