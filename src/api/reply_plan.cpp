#include "api/reply_plan.h"

#include <algorithm>

#include "core/error.h"
#include "text/chat_survey.h"

namespace treadle {
namespace {

/// Reasoning that is turned off is closed at once, since some templates have no switch.
int budget_of(const Chat& chat) {
  if (chat.reasoning.budget < -1)
    fail("thinking_budget must not be negative, but is {}", chat.reasoning.budget);
  const Json switched = chat.variables.empty() ? Json() : Json::parse(chat.variables)["enable_thinking"];
  const bool is_on = switched.is_bool()
                         ? switched.as_bool()
                         : wants_thinking(chat.reasoning.enabled, chat.reasoning.effort).value_or(true);
  return is_on ? chat.reasoning.budget : 0;
}

/// All that a reply's grammar depends on, apart from the output format and the model.
std::string grammar_context(const Chat* chat, const ReplySyntax& syntax,
                            const std::vector<int32_t>& end_tokens) {
  if (chat == nullptr) return "";
  const ToolChoice& choice = chat->tool_choice;
  return Json::array({chat->tools, static_cast<int>(choice.mode), choice.name, choice.parallel,
                      chat->reasoning.start_token, chat->reasoning.end_token, syntax.continues_answer,
                      Json::Array(end_tokens.begin(), end_tokens.end())})
      .dump();
}

/// What is left of the rules for a reply that cannot be guided.
void do_without_guide(ReplySyntax& syntax, const ReplyRules& rules) {
  if (rules.tool_choice.mode == ToolChoice::Mode::none) syntax.call_formats.clear();
  if (!syntax.call_formats.empty() && std::ranges::any_of(syntax.tools, &Tool::strict))
    fail("tools that are strict cannot be used with diffusion, which resolves many tokens at once");
  if (rules.reasoning_budget == 0 && syntax.starts_in_reasoning)
    fail(
        "enable_thinking must stay on: the chat template has no switch, and diffusion cannot cut reasoning "
        "short");
}

}  // namespace

ReplyPlan plan_reply(const Request& request, std::span<const int32_t> prompt,
                     const std::vector<int32_t>& end_tokens, bool in_blocks, const Model::State& model) {
  ReplyPlan plan{.in_blocks = in_blocks};
  ReplyRules rules;
  const auto* chat = std::get_if<Chat>(&request.prompt);
  if (chat != nullptr) {
    plan.syntax = model.codec().reply_syntax(*chat, prompt);
    rules = {budget_of(*chat), chat->tool_choice};
  }
  if (request.format != OutputFormat{}) {
    rules.answer_format = [&](GrammarBuilder& builder) { return add_format(builder, request.format); };
    rules.answer_format_name = name_of(request.format);
  }
  if (in_blocks) do_without_guide(plan.syntax, rules);
  if (in_blocks || (chat == nullptr && !rules.answer_format)) return plan;

  const Tokenizer& tokenizer = model.codec().tokenizer();
  const auto compile = [&](GrammarMaker make) {
    std::shared_ptr<const Grammar> grammar =
        model.formats.grammar(request.format, grammar_context(chat, plan.syntax, end_tokens), make);
    return std::pair{std::move(grammar), model.formats.tokens(tokenizer, model.info.vocabulary)};
  };
  plan.guide.emplace(plan.syntax, rules,
                     GuideVocabulary{tokenizer, model.info.vocabulary, end_tokens,
                                     chat != nullptr && !chat->continue_final_message},
                     compile);
  return plan;
}

}  // namespace treadle
