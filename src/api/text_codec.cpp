#include "api/text_codec.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "engine/prefix_tree.h"
#include "text/chat_message.h"

namespace treadle {
namespace {

Json parse_part(const std::string& text, std::string_view name) {
  return text.empty() ? Json() : Json::parse(text, name);
}

/// The first messages of a conversation, followed by another user's turn, which many templates insist on.
Chat branch_of(const Chat& chat, const Json::Array& messages, ptrdiff_t kept) {
  Chat branch{Json(Json::Array(messages.begin(), messages.begin() + kept)).dump(), chat.tools,
              chat.variables};
  branch.reasoning = chat.reasoning;
  return branch.add("user", "\u2060");  // A character with which no real message starts.
}

Chat& append(Chat& chat, Json message) {
  Json list = chat.messages.empty() ? Json::array() : Json::parse(chat.messages, "messages");
  list.push_back(std::move(message));
  chat.messages = list.dump();
  return chat;
}

std::optional<std::vector<int32_t>> try_encode(const Chat& chat, TextCodec::ChatEncoder encode) {
  try {
    return encode(chat);
  } catch (const Error&) {
    return std::nullopt;  // A template may refuse a conversation that we made up.
  }
}

}  // namespace

Media Media::from_file(Kind kind, const std::string& path) {
  return {kind, std::make_shared<const std::string>(read_file(path)), path};
}

Chat& Chat::add(std::string_view role, std::string_view content) {
  return append(*this, Json::object({{"role", role}, {"content", content}}));
}

Chat& Chat::add(std::string_view role, std::string_view content, std::span<const Media> attachments) {
  if (attachments.empty()) return add(role, content);
  Json parts;
  for (const Media& item : attachments)
    parts.push_back(Json::object({{"type", item.kind == Media::Kind::image ? "image" : "audio"}}));
  append(*this, Json::object({{"role", role}, {"content", joined_content(parts, content, "")}}));
  media.insert(media.end(), attachments.begin(), attachments.end());
  return *this;
}

Chat& Chat::add(const Reply& reply) {
  Json message = Json::object({{"role", "assistant"}, {"content", reply.text}});
  if (!reply.reasoning.empty()) message.set("reasoning_content", reply.reasoning);
  Json calls;
  for (const ToolCall& call : reply.tool_calls) {
    const Json function = Json::object({{"name", call.name}, {"arguments", call.arguments}});
    calls.push_back(Json::object({{"id", call.id}, {"type", "function"}, {"function", function}}));
  }
  if (!calls.is_null()) message.set("tool_calls", calls);
  return append(*this, std::move(message));
}

Chat& Chat::add_result(const ToolCall& call, std::string_view content) {
  return append(*this, Json::object({{"role", "tool"}, {"tool_call_id", call.id}, {"content", content}}));
}

TextCodec::TextCodec(const std::string& folder, const LoadOptions& options)
    : folder_(folder), tokenizer_(Tokenizer::load(folder)) {
  if (!options.tool_parser_type.empty()) tool_formats_named(options.tool_parser_type);  // Throws if unknown.
  const auto from_text = [&](const std::string& source) {
    return ChatTemplate::from_text(source, folder, "chat template", options.tool_parser_type);
  };
  if (!options.chat_template.empty()) {
    template_ = from_text(options.chat_template);
    return;
  }
  try {
    template_ = ChatTemplate::load(folder, options.tool_parser_type);
    if (!template_ && !options.fallback_chat_template.empty())
      template_ = from_text(options.fallback_chat_template);
  } catch (const Error& error) {
    template_error_.emplace(error.kind(),
                            fmt::format("{}; mend it or give another with --chat-template", error.what()));
  }
}

MarkedText TextCodec::render(const Chat& chat) const {
  if (template_error_) throw Error(*template_error_);
  if (!template_) fail("{} has no chat template; send plain text, or give one with --chat-template", folder_);
  return template_->render({parse_part(chat.messages, "messages"), parse_part(chat.tools, "tools"),
                            parse_part(chat.variables, "template variables"), chat.add_generation_prompt,
                            chat.continue_final_message, chat.reasoning.enabled, chat.reasoning.effort});
}

std::vector<int32_t> TextCodec::encode(const Prompt& prompt, bool add_special_tokens) const {
  if (const auto* text = std::get_if<std::string>(&prompt))
    return tokenizer_.encode(*text, add_special_tokens);
  if (const auto* chat = std::get_if<Chat>(&prompt)) return tokenizer_.encode(render(*chat), false);
  return std::get<std::vector<int32_t>>(prompt);
}

std::vector<int> TextCodec::resume_points(const Chat& chat, std::span<const int32_t> tokens) const {
  return resume_points(chat, tokens, [&](const Chat& variant) { return encode(variant, false); });
}

std::vector<int> TextCodec::resume_points(const Chat& chat, std::span<const int32_t> tokens,
                                          ChatEncoder encode) {
  Chat unprompted = chat;
  unprompted.add_generation_prompt = false;
  const Json::Array messages = std::move(parse_part(chat.messages, "messages").as_array());
  const ptrdiff_t instructions = std::ranges::find_if_not(messages, is_instruction) - messages.begin();
  std::vector<Chat> variants = {branch_of(chat, messages, instructions), unprompted};
  if (std::ssize(messages) > instructions + 1 && messages.back()["role"] == Json("user")) {
    variants.push_back(branch_of(chat, messages, std::ssize(messages) - 1));
  }
  std::vector<int> points;
  for (const Chat& variant : variants) {
    const int shared = common_prefix(try_encode(variant, encode).value_or(std::vector<int32_t>{}), tokens);
    if (shared > 0 && shared < std::ssize(tokens)) points.push_back(shared);
  }
  return points;
}

std::optional<ReasoningFormat> TextCodec::reasoning_format(const Reasoning& settings) const {
  const ReasoningFormat usual{"<think>", "</think>"};
  std::optional<ReasoningFormat> format = template_->reasoning_format();
  const bool is_given = !settings.start_token.empty() || !settings.end_token.empty();
  // Some models reason although their template never mentions it.
  if (!format && (is_given || (tokenizer_.id_of(usual.open) && tokenizer_.id_of(usual.close))))
    format = usual;
  if (!settings.start_token.empty()) format->open = trimmed(settings.start_token);
  if (!settings.end_token.empty()) format->close = trimmed(settings.end_token);
  if (is_given && (format->open.empty() || format->close.empty()))
    fail("thinking_start_token and thinking_end_token must be more than white space");
  return format;
}

bool TextCodec::ends_in_reasoning(const Chat& chat, std::span<const int32_t> tokens,
                                  const ReasoningFormat& format) const {
  constexpr size_t kLongestGenerationPrompt = 64;
  if (!chat.continue_final_message) tokens = tokens.last(std::min(tokens.size(), kLongestGenerationPrompt));
  const std::string text = tokenizer_.decode(tokens, false);
  const size_t open = text.rfind(format.open);
  if (open == std::string::npos) return false;
  const std::string_view rest = std::string_view(text).substr(open + format.open.size());
  if (contains(rest, format.close)) return false;
  if (trimmed(rest).empty()) return true;
  // A message that merely mentions the delimiter opens nothing, unless it is the one to be continued.
  const Json messages = parse_part(chat.messages, "messages");
  if (chat.continue_final_message && contains(messages.as_array().back().dump(), format.open)) return true;
  return !contains(messages.dump(), format.open) && !contains(chat.tools, format.open);
}

ReplySyntax TextCodec::reply_syntax(const Chat& chat, std::span<const int32_t> tokens) const {
  ReplySyntax syntax{
      .reasoning = reasoning_format(chat.reasoning),
      .splits_reasoning = chat.reasoning.split,
      .tools = read_tools(parse_part(chat.tools, "tools")),
      .parallel_calls = chat.tool_choice.parallel && chat.tool_choice.mode != ToolChoice::Mode::named};
  syntax.starts_in_reasoning = syntax.reasoning && ends_in_reasoning(chat, tokens, *syntax.reasoning);
  syntax.continues_answer = chat.continue_final_message && !syntax.starts_in_reasoning;
  if (syntax.tools.empty()) return syntax;
  if (const ToolFormat* format = template_->tool_format()) {
    syntax.call_formats = tool_formats_like(*format);
  } else if (chat.tool_choice.mode != ToolChoice::Mode::none) {
    fail(
        "tools cannot be called, as the chat template writes calls in an unknown format; name one with "
        "--tool-parser-type");
  }
  return syntax;
}

std::vector<int32_t> TextCodec::end_tokens() const {
  std::vector<int32_t> tokens;
  if (const auto eos = tokenizer_.eos_id()) tokens.push_back(*eos);
  if (!template_) return tokens;
  // Only the very end of the text counts, since a control token with more after it may be mid-turn markup.
  const auto probe =
      try_encode(Chat{.add_generation_prompt = false}.add("user", "Hello").add("assistant", "Yes"),
                 [&](const Chat& chat) { return encode(chat, false); });
  if (!probe) return tokens;
  auto last = probe->rbegin();
  while (last != probe->rend() &&
         tokenizer_.bytes_of(*last).find_first_not_of(" \n") == std::string_view::npos)
    ++last;
  if (last != probe->rend() && tokenizer_.is_special(*last)) tokens.push_back(*last);
  return tokens;
}

}  // namespace treadle
