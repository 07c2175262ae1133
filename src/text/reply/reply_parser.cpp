#include "text/reply/reply_parser.h"

#include <algorithm>
#include <utility>

namespace treadle {

ReplyParser::ReplyParser(ReplySyntax syntax, std::vector<std::string> stops)
    : syntax_(std::move(syntax)),
      answer_(syntax_, std::move(stops), !syntax_.continues_answer),
      in_reasoning_(syntax_.starts_in_reasoning),
      after_delimiter_(in_reasoning_) {}

bool ReplyParser::read(std::string_view text, ReplyDelta& delta) {
  bool reasoned = in_reasoning_;
  for (const char byte : text) {
    if (answer_.has_ended()) break;
    if (after_delimiter_ && byte == '\n' && syntax_.splits_reasoning) continue;
    after_delimiter_ = false;
    in_reasoning_ ? read_reasoning(byte, delta) : read_answer(byte, delta);
    reasoned |= in_reasoning_;
  }
  return reasoned;
}

void ReplyParser::push(std::string_view text, ReplyDelta& delta) {
  ++tokens_;
  const bool reasoned = read(text, delta);
  // The tokens of an opening delimiter count once it is whole.
  if (reasoned) reasoning_tokens_ += tokens_ + 1 - first_uncounted_token_;
  if (reasoned || (delimiter_.empty() && !text.empty())) first_uncounted_token_ = tokens_ + 1;
}

void ReplyParser::finish(std::string_view text, bool is_deliberate, ReplyDelta& delta) {
  read(text, delta);
  const std::string held = std::exchange(delimiter_, {});
  if (!in_reasoning_) {
    add_answer(held, delta);
  } else if (syntax_.splits_reasoning) {
    for (const char byte : held) watch_for_calls(byte, delta);
  }
  if (suspect_ && is_deliberate && (in_reasoning_ || answer_.at_start())) {
    suspect_->parser.finish(true, suspect_->found);
    recovered_calls_ = suspect_holds_only_calls() && suspect_->parser.has_only_complete_calls();
  }
  if (recovered_calls_) {
    delta.calls = std::move(suspect_->found.calls);
    return;
  }
  release_suspect(delta);
  answer_.finish(is_deliberate, delta);
}

void ReplyParser::read_answer(char byte, ReplyDelta& delta) {
  if (!syntax_.reasoning || !answer_.at_start()) return add_answer({&byte, 1}, delta);
  delimiter_ += byte;
  const Match match = match_exactly(delimiter_, syntax_.reasoning->open);
  if (match == Match::no) add_answer(std::exchange(delimiter_, {}), delta);
  if (match != Match::whole) return;
  if (!syntax_.splits_reasoning) delta.text += delimiter_;
  delimiter_.clear();
  release_suspect(delta);
  answer_.drop_held_space();
  in_reasoning_ = after_delimiter_ = true;
}

void ReplyParser::read_reasoning(char byte, ReplyDelta& delta) {
  if (!syntax_.splits_reasoning) delta.text += byte;
  const std::string& close = syntax_.reasoning->close;
  for (delimiter_ += byte; !close.starts_with(delimiter_); delimiter_.erase(0, 1)) {
    if (syntax_.splits_reasoning) watch_for_calls(delimiter_[0], delta);
  }
  if (delimiter_ != close) return;
  delimiter_.clear();
  in_reasoning_ = false;
  after_delimiter_ = true;
}

void ReplyParser::watch_for_calls(char byte, ReplyDelta& delta) {
  if (suspect_) {
    suspect_->parser.push(byte, suspect_->found);
    if (suspect_holds_only_calls()) {
      suspect_->text += byte;
      return;
    }
    release_suspect(delta);
  }
  if (syntax_.recovers_calls && !syntax_.call_formats.empty() && answer_.may_open(byte)) {
    suspect_ = Suspect{{syntax_, {}, false}, {byte}};
    suspect_->parser.push(byte, suspect_->found);
  } else {
    add_reasoning({&byte, 1}, delta);
  }
}

bool ReplyParser::suspect_holds_only_calls() const {
  const auto is_declared = [&](const ToolCallDelta& call) { return find_tool(syntax_.tools, call.name); };
  return suspect_->found.text.empty() && std::ranges::all_of(suspect_->found.calls, is_declared);
}

void ReplyParser::release_suspect(ReplyDelta& delta) {
  if (suspect_) add_reasoning(std::exchange(suspect_, std::nullopt)->text, delta);
}

void ReplyParser::add_reasoning(std::string_view text, ReplyDelta& delta) {
  for (const char byte : text) {
    breaks_ += byte;
    if (byte != '\n') delta.reasoning += std::exchange(breaks_, {});
  }
}

void ReplyParser::add_answer(std::string_view text, ReplyDelta& delta) {
  for (const char byte : text) answer_.push(byte, delta);
  if (!answer_.at_start()) release_suspect(delta);
}

}  // namespace treadle
