#pragma once

#include <optional>

#include "core/function_ref.h"
#include "text/chat_template.h"
#include "text/reply/answer_parser.h"
#include "text/tokenizer.h"
#include "treadle/error.h"
#include "treadle/options.h"
#include "treadle/request.h"

namespace treadle {

/// A model's way from prompts to tokens: its tokenizer and its chat template.
class TextCodec {
 public:
  using ChatEncoder = FunctionRef<std::vector<int32_t>(const Chat&)>;

  /// A broken template is reported only when it is needed, since plain text works without it.
  TextCodec(const std::string& folder, const LoadOptions& options);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool has_template() const { return template_ || template_error_; }
  std::string template_source() const { return template_ ? template_->source() : ""; }
  const ToolFormat* tool_format() const { return template_ ? template_->tool_format() : nullptr; }

  MarkedText render(const Chat& chat) const;
  std::vector<int32_t> encode(const Prompt& prompt, bool add_special_tokens) const;
  /// The lengths at which later conversations are likely to part from this one: after the instructions and
  /// tools, before a last message of the user's, and before the generation prompt.
  static std::vector<int> resume_points(const Chat& chat, std::span<const int32_t> tokens,
                                        ChatEncoder encode);
  std::vector<int> resume_points(const Chat& chat, std::span<const int32_t> tokens) const;

  /// How the reply to a conversation is to be read; `tokens` are its prompt.
  ReplySyntax reply_syntax(const Chat& chat, std::span<const int32_t> tokens) const;

  /// The tokenizer's end token, and the control token with which the template closes an assistant's turn.
  std::vector<int32_t> end_tokens() const;

 private:
  std::optional<ReasoningFormat> reasoning_format(const Reasoning& settings) const;
  bool ends_in_reasoning(const Chat& chat, std::span<const int32_t> tokens,
                         const ReasoningFormat& format) const;

  std::string folder_;
  Tokenizer tokenizer_;
  std::optional<ChatTemplate> template_;
  std::optional<Error> template_error_;
};

}  // namespace treadle
