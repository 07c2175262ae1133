#include "cli/prompt_style.h"

#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"

namespace treadle {
namespace {

void refuse_template_use(const PromptStyle& style, const Prompt& prompt) {
  for (const auto& [used, name] : {std::pair{std::holds_alternative<Chat>(prompt), "a conversation"},
                                   {style.system_prompt.has_value(), "--system-prompt"},
                                   {style.prefill_response.has_value(), "--prefill-response"},
                                   {!style.template_variables.empty(), "--chat-template-config"},
                                   {style.reasoning != Reasoning(), "a flag for reasoning"}}) {
    if (!used) continue;
    fail("{} needs a chat template, and {}", name,
         style.ignore_template ? "--ignore-chat-template turns it off"
                               : "this model has none; give one with --chat-template");
  }
}

std::string with_system_message(const std::string& messages, const std::string& instructions) {
  Json list = Json::parse(messages);
  Json::Array& turns = list.as_array();
  if (!turns.empty() && turns[0]["role"] == Json("system")) return messages;
  turns.insert(turns.begin(), Json::object({{"role", "system"}, {"content", instructions}}));
  return list.dump();
}

std::string merged_objects(const std::string& general, const std::string& particular) {
  if (general.empty() || particular.empty()) return general + particular;
  Json merged = Json::parse(general);
  const Json overrides = Json::parse(particular);
  for (const auto& [key, value] : overrides.as_object()) merged.set(key, value);
  return merged.dump();
}

/// Turns a typed \n or \t into the character, as mlx-lm does.
std::string unescape(std::string text) {
  for (const auto& [typed, meant] : {std::pair{"\\n", "\n"}, {"\\t", "\t"}}) {
    for (size_t at = 0; (at = text.find(typed, at)) != std::string::npos;) text.replace(at, 2, meant);
  }
  return text;
}

}  // namespace

std::string read_prompt(const std::string& flag) {
  std::string text = flag == "-" ? read_standard_input() : decode_text(unescape(flag), "--prompt");
  if (text.empty()) fail("--prompt: the prompt is empty");
  return text;
}

void PromptStyle::add_flags(Flags& flags) {
  add_text_flag(flags, "--system-prompt TEXT", system_prompt, "Instructions that go before the prompt");
  flags.add("--ignore-chat-template", ignore_template, "Continue the prompt as plain text");
  add_template_variables(flags, template_variables);
}

Prompt PromptStyle::apply(Prompt prompt, const Model& model) const {
  if (ignore_template || !model.info().has_chat_template) {
    refuse_template_use(*this, prompt);
    return prompt;
  }
  const auto* text = std::get_if<std::string>(&prompt);
  Chat chat = text != nullptr ? Chat().add("user", *text) : std::get<Chat>(std::move(prompt));
  chat.variables = merged_objects(template_variables, chat.variables);
  chat.reasoning = reasoning;
  if (system_prompt) chat.messages = with_system_message(chat.messages, *system_prompt);
  if (prefill_response) chat.add("assistant", *prefill_response).continue_final_message = true;
  return chat;
}

}  // namespace treadle
