#include "text/reply/reply_guide.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"
#include "text/grammar/token_index.h"
#include "text/reply/call_grammar.h"
#include "text/tokenizer.h"

namespace treadle {
namespace {

using Mode = ToolChoice::Mode;

constexpr size_t kLongestMarker = 256;

/// The start of an opener, which is enough to show that a call is meant.
std::string_view trigger_of(const ToolFormat& format) {
  const std::string_view opener = trimmed(format.opener());
  const size_t tag_end = opener.find_first_of(">]");
  const bool is_whole = tag_end == std::string_view::npos || format.header == ToolFormat::Header::fixed;
  return is_whole ? opener : opener.substr(0, tag_end + 1);
}

bool must_call(const ToolChoice& choice) {
  return choice.mode == Mode::required || choice.mode == Mode::named;
}

void check_choice(const ToolChoice& choice, const std::vector<Tool>& tools) {
  if (must_call(choice) && tools.empty()) fail("tool_choice asks for a call, but there are no tools");
  if (choice.mode == Mode::named && find_tool(tools, choice.name) == nullptr)
    fail("tool_choice names \"{}\", which is not among the tools", choice.name);
}

}  // namespace

ReplyGuide::ReplyGuide(ReplySyntax& syntax, const ReplyRules& rules, GuideVocabulary vocabulary,
                       GrammarSource source)
    : vocabulary_(std::move(vocabulary)),
      budget_(syntax.reasoning ? rules.reasoning_budget : -1),
      in_reasoning_(syntax.starts_in_reasoning),
      at_start_(!syntax.continues_answer) {
  check_choice(rules.tool_choice, syntax.tools);
  needs_answer_ = rules.answer_format || must_call(rules.tool_choice);
  if (rules.tool_choice.mode == Mode::none) {
    std::erase_if(syntax.call_formats,
                  [](const ToolFormat* format) { return trigger_of(*format).size() == 1; });
    if (!needs_answer_) add_call_gates(syntax);
    syntax.call_formats.clear();
  }
  const bool is_strict = !syntax.call_formats.empty() && std::ranges::any_of(syntax.tools, &Tool::strict);
  if (needs_answer_ || is_strict) {
    // A call in the reasoning, or in a bare format that the template does not use, has not been guided.
    syntax.recovers_calls = false;
    const ToolFormat* own = syntax.call_formats.empty() ? nullptr : syntax.call_formats[0];
    std::erase_if(syntax.call_formats,
                  [&](const ToolFormat* format) { return format != own && format->is_bare; });
    if (!needs_answer_) add_call_gates(syntax);
    std::tie(grammar_, index_) =
        source([&] { return needs_answer_ ? answer_grammar(syntax, rules) : call_grammar(syntax); });
    if (needs_answer_ && !in_reasoning_) matcher_ = new_matcher(vocabulary_.opens_text);
  }
  if (const auto& format = syntax.reasoning;
      format && !syntax.continues_answer && (grammar_ || !gates_.empty()))
    gates_.push_back({{format->close, false, vocabulary_.tokenizer}, format->open + format->close, {}, true});
  if (budget_ >= 0) plan_budget(syntax, !needs_answer_);
}

void ReplyGuide::plan_budget(const ReplySyntax& syntax, bool is_answer_free) {
  const ReasoningFormat& format = *syntax.reasoning;
  std::string text = (format.close == "</think>" ? "\n" : "") + format.close;
  if (is_answer_free) text += format.after_close + (syntax.call_formats.empty() ? format.answer_open : "");
  closing_ = vocabulary_.tokenizer.encode(text, false);
  const auto is_unusable = [&](int32_t token) {
    return token >= vocabulary_.size || std::ranges::count(vocabulary_.end_tokens, token) > 0;
  };
  if (std::ranges::any_of(closing_, is_unusable) ||
      !contains(vocabulary_.tokenizer.decode(closing_, false), format.close))
    fail("the reasoning cannot be cut short, as this model cannot write \"{}\" and go on", format.close);
  if (is_answer_free) reopening_.emplace(format.open, true, vocabulary_.tokenizer);
}

std::shared_ptr<const Grammar> ReplyGuide::answer_grammar(const ReplySyntax& syntax,
                                                          const ReplyRules& rules) const {
  const ToolChoice& choice = rules.tool_choice;
  GrammarBuilder builder;
  CallGrammar calls(builder, vocabulary_.tokenizer, vocabulary_.end_tokens,
                    {syntax.tools, choice.mode == Mode::named ? std::string_view(choice.name) : "",
                     must_call(choice), syntax.parallel_calls});
  const Rule breaks = builder.repeat(builder.literal("\n"), 0, 2);
  const bool may_reason = syntax.reasoning && !syntax.continues_answer;
  std::vector<Rule> answers;
  if (rules.answer_format) {
    const Rule format = rules.answer_format(builder);
    const Rule open = calls.markup(may_reason ? syntax.reasoning->answer_open : "");
    if (!must_call(choice)) answers.push_back(builder.sequence({open, format}));
  }
  if (!syntax.call_formats.empty())
    answers.push_back(builder.sequence({breaks, calls.calls(*syntax.call_formats[0])}));
  Rule root = builder.choice(answers);
  if (may_reason) {
    // The grammar skips from the opening delimiter to the closing one, and the matcher rests in between.
    const ReasoningFormat& format = *syntax.reasoning;
    const Rule reasoned = builder.sequence({breaks, calls.markup(format.open), calls.markup(format.close),
                                            calls.markup(format.after_close), breaks, root});
    root = builder.choice({root, reasoned});
  }
  return builder.build(root, must_call(choice) ? "tools" : rules.answer_format_name);
}

std::shared_ptr<const Grammar> ReplyGuide::call_grammar(const ReplySyntax& syntax) const {
  GrammarBuilder builder;
  CallGrammar calls(builder, vocabulary_.tokenizer, vocabulary_.end_tokens,
                    {syntax.tools, "", false, syntax.parallel_calls});
  // Of the formats with one trigger, the first is the only one to use.
  std::vector<Rule> formats;
  for (const Gate& gate : gates_) {
    const auto format = std::ranges::find(syntax.call_formats, gate.lead,
                                          [](const ToolFormat* some) { return trigger_of(*some); });
    formats.push_back(calls.calls(**format));
  }
  return builder.build(builder.choice(formats), "tools");
}

void ReplyGuide::add_call_gates(const ReplySyntax& syntax) {
  for (const ToolFormat* format : syntax.call_formats) {
    const std::string trigger(trigger_of(*format));
    if (std::ranges::find(gates_, trigger, &Gate::lead) == gates_.end())
      gates_.push_back({{trigger, trigger.size() == 1, vocabulary_.tokenizer}, trigger});
  }
  // One trigger may be the end of another.
  std::ranges::sort(gates_, std::greater(), [](const Gate& gate) { return gate.lead.size(); });
}

Matcher ReplyGuide::new_matcher(bool opens_text) const {
  return {grammar_, index_, vocabulary_.end_tokens, opens_text};
}

bool ReplyGuide::is_watched(const Gate& gate) const {
  return gate.ends_reasoning == in_reasoning_ && (at_start_ || !gate.marker.leads_text());
}

Matcher& ReplyGuide::matcher_behind(Gate& gate) {
  if (gate.behind) return *gate.behind;
  Matcher& matcher = gate.behind.emplace(new_matcher(false));
  for (const MarkupPiece& piece : split_markup(gate.lead, vocabulary_.tokenizer)) {
    if (!(piece.token < 0 ? matcher.accept_text(piece.text) : matcher.accept(piece.token)))
      fail("the reply cannot be held to its format after \"{}\"", gate.marker.marker());
  }
  return matcher;
}

bool ReplyGuide::lets_through(Gate& gate, std::string_view beyond) {
  // A free answer starts with a new token, or else that token could slip past the gate of a call.
  if (gate.ends_reasoning && !needs_answer_) return trimmed(beyond).empty();
  if (!grammar_) return false;
  if (beyond.empty()) return true;
  if (!matcher_behind(gate).accept_text(beyond)) return false;
  gate.behind->roll_back(1);
  return true;
}

void ReplyGuide::forbid(int32_t token) {
  if (token >= vocabulary_.size) return;
  if (mask_.empty()) {
    mask_.assign((vocabulary_.size + 31) / 32, ~0U);
    mask_.back() >>= (32 - vocabulary_.size % 32) % 32;
  }
  clear_bit(mask_, token);
}

std::span<const uint32_t> ReplyGuide::allowed(const ReplyParser& parser) {
  if (matcher_) return matcher_->allowed();
  mask_.clear();
  if (forced_.empty() && in_reasoning_ && budget_ >= 0 && parser.reasoning_tokens() >= budget_) {
    forced_.assign(closing_.begin(), closing_.end());
    was_cut_ = true;
  }
  if (!forced_.empty()) {
    mask_.resize((vocabulary_.size + 31) / 32);
    set_bit(mask_, forced_.front());
    return mask_;
  }
  if (needs_answer_) {
    for (const int32_t token : vocabulary_.end_tokens) forbid(token);
  }
  if (was_cut_ && at_start_ && reopening_)
    reopening_->for_each_crossing(tail_, [&](int32_t token, std::string_view) { forbid(token); });
  for (Gate& gate : gates_) {
    if (!is_watched(gate)) continue;
    gate.marker.for_each_crossing(tail_, [&](int32_t token, std::string_view beyond) {
      if (!lets_through(gate, beyond)) forbid(token);
    });
  }
  return mask_;
}

std::vector<std::vector<uint32_t>> ReplyGuide::guess_masks(std::span<const int32_t> tokens,
                                                           const ReplyParser& parser) {
  std::vector<std::vector<uint32_t>> masks;
  if (!matcher_) {
    allowed(parser);
    if (forced_.empty()) masks.assign(tokens.size(), mask_);
    return masks;
  }
  size_t steps = 0;
  try {
    while (steps < tokens.size() && matcher_->accept(tokens[steps])) {
      ++steps;
      if (matcher_->finished()) break;
      const std::span<const uint32_t> mask = matcher_->allowed();
      masks.emplace_back(mask.begin(), mask.end());
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it comes again if the reply really goes that way.
  }
  matcher_->roll_back(steps);
  return masks;
}

void ReplyGuide::accept(int32_t token, const ReplyParser& parser) {
  if (!forced_.empty()) forced_.pop_front();
  if (matcher_) {
    if (!matcher_->accept(token)) fail(ErrorKind::internal, "the token {} was drawn against its mask", token);
    if (parser.in_reasoning()) matcher_.reset();
  } else if (grammar_ && (needs_answer_ || !in_reasoning_)) {
    for (Gate& gate : gates_) {
      const auto beyond = is_watched(gate) ? gate.marker.crossing(tail_, token) : std::nullopt;
      if (!beyond) continue;
      if (!beyond->empty()) matcher_behind(gate).accept_text(*beyond);
      matcher_ = std::move(matcher_behind(gate));
      gate.behind.reset();
      forced_.clear();
      break;
    }
  }
  tail_ += vocabulary_.tokenizer.bytes_of(token);
  if (in_reasoning_ != parser.in_reasoning()) tail_.clear();
  if (tail_.size() > 2 * kLongestMarker) tail_.erase(0, kLongestMarker);
  in_reasoning_ = parser.in_reasoning();
  at_start_ = parser.answer().at_start();
}

}  // namespace treadle
