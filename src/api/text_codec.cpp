#include "api/text_codec.h"

#include <algorithm>

#include "core/error.h"
#include "engine/prefix_tree.h"

namespace treadle {
namespace {

Json parse_part(const std::string& text, std::string_view name) {
  return text.empty() ? Json() : Json::parse(text, name);
}

/// The first messages of a conversation, followed by another user's turn, which many templates insist on.
Chat branch_of(const Chat& chat, const Json::Array& messages, ptrdiff_t kept) {
  Chat branch{Json(Json::Array(messages.begin(), messages.begin() + kept)).dump(), chat.tools,
              chat.variables};
  return branch.add("user", "\u2060");  // A character with which no real message starts.
}

}  // namespace

Chat& Chat::add(std::string_view role, std::string_view content) {
  Json list = messages.empty() ? Json::array() : Json::parse(messages, "messages");
  list.push_back(Json::object({{"role", role}, {"content", content}}));
  messages = list.dump();
  return *this;
}

TextCodec::TextCodec(const std::string& folder, const LoadOptions& options)
    : folder_(folder), tokenizer_(Tokenizer::load(folder)) {
  if (!options.chat_template.empty()) {
    template_ = ChatTemplate::from_text(options.chat_template, folder);
    return;
  }
  try {
    template_ = ChatTemplate::load(folder);
    if (!template_ && !options.fallback_chat_template.empty())
      template_ = ChatTemplate::from_text(options.fallback_chat_template, folder);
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
                            chat.continue_final_message});
}

std::vector<int32_t> TextCodec::encode(const Prompt& prompt, bool add_special_tokens) const {
  if (const auto* text = std::get_if<std::string>(&prompt))
    return tokenizer_.encode(*text, add_special_tokens);
  if (const auto* chat = std::get_if<Chat>(&prompt)) return tokenizer_.encode(render(*chat), false);
  return std::get<std::vector<int32_t>>(prompt);
}

std::optional<std::vector<int32_t>> TextCodec::try_encode(const Chat& chat) const {
  try {
    return encode(chat, false);
  } catch (const Error&) {
    return std::nullopt;  // A template may refuse a conversation that we made up.
  }
}

std::vector<int> TextCodec::resume_points(const Chat& chat, std::span<const int32_t> tokens) const {
  Chat unprompted = chat;
  unprompted.add_generation_prompt = false;
  const Json::Array messages = std::move(parse_part(chat.messages, "messages").as_array());
  const auto is_instruction = [](const Json& message) {
    return message["role"] == Json("system") || message["role"] == Json("developer");
  };
  const ptrdiff_t instructions = std::ranges::find_if_not(messages, is_instruction) - messages.begin();
  std::vector<Chat> variants = {branch_of(chat, messages, instructions), unprompted};
  if (std::ssize(messages) > instructions + 1 && messages.back()["role"] == Json("user")) {
    variants.push_back(branch_of(chat, messages, std::ssize(messages) - 1));
  }
  std::vector<int> points;
  for (const Chat& variant : variants) {
    const int shared = common_prefix(try_encode(variant).value_or(std::vector<int32_t>{}), tokens);
    if (shared > 0 && shared < std::ssize(tokens)) points.push_back(shared);
  }
  return points;
}

std::vector<int32_t> TextCodec::end_tokens() const {
  std::vector<int32_t> tokens;
  if (const auto eos = tokenizer_.eos_id()) tokens.push_back(*eos);
  if (!template_) return tokens;
  // Only the very end of the text counts, since a control token with more after it may be mid-turn markup.
  const auto probe =
      try_encode(Chat{.add_generation_prompt = false}.add("user", "Hello").add("assistant", "Yes"));
  if (!probe) return tokens;
  auto last = probe->rbegin();
  while (last != probe->rend() &&
         tokenizer_.bytes_of(*last).find_first_not_of(" \n") == std::string_view::npos)
    ++last;
  if (last != probe->rend() && tokenizer_.is_special(*last)) tokens.push_back(*last);
  return tokens;
}

}  // namespace treadle
