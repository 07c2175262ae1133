#include "text/reply/answer_parser.h"

#include <algorithm>
#include <utility>

namespace treadle {

void ReplyDelta::add(ToolCallDelta call) {
  if (calls.empty() || calls.back().index != call.index) {
    calls.push_back(std::move(call));
    return;
  }
  calls.back().arguments += call.arguments;
  calls.back().complete = call.complete;
}

AnswerParser::AnswerParser(const ReplySyntax& syntax, std::vector<std::string> stops, bool at_start)
    : syntax_(&syntax), stops_(std::move(stops)), at_start_(at_start) {
  if (syntax.reasoning) silent_.assign(syntax.reasoning->silent.begin(), syntax.reasoning->silent.end());
  if (!syntax.call_formats.empty()) silent_.push_back(syntax.call_formats[0]->turn_end);
}

bool AnswerParser::opens(const ToolFormat& format, char byte) const {
  return (at_start_ || !format.is_bare) && trimmed(format.opener()).starts_with(byte);
}

bool AnswerParser::may_open(char byte) const {
  return std::ranges::any_of(silent_, [&](std::string_view marker) { return marker.starts_with(byte); }) ||
         std::ranges::any_of(syntax_->call_formats, [&](const auto* format) { return opens(*format, byte); });
}

void AnswerParser::push(char byte, ReplyDelta& delta) {
  read_all({byte}, delta);
}

void AnswerParser::read_all(std::string bytes, ReplyDelta& delta) {
  for (size_t next = 0; next < bytes.size() && !has_ended(); ++next)
    bytes.insert(next + 1, read(bytes[next], delta));
}

void AnswerParser::finish(bool is_deliberate, ReplyDelta& delta) {
  while (!has_ended() && (run_ || !held_.empty())) {
    if (!run_) {
      read_all(give_up_markup(delta), delta);
      continue;
    }
    ToolCallDelta call;
    run_->finish(is_deliberate, call);
    add_call(std::move(call), delta);
    read_all(std::exchange(run_, std::nullopt)->unclaimed(), delta);
  }
  if (!after_call_) delta.text += stops_.push(std::exchange(space_, {}));
  delta.text += stops_.finish();
}

std::string AnswerParser::read(char byte, ReplyDelta& delta) {
  if (run_) {
    ToolCallDelta call;
    const Read result = run_->push(byte, call);
    add_call(std::move(call), delta);
    return result == Read::more ? "" : std::exchange(run_, std::nullopt)->unclaimed();
  }
  if (held_.empty()) {
    if (!may_open(byte)) {
      add_text(byte, delta);
      return {};
    }
    for (const ToolFormat* format : syntax_->call_formats) {
      if (opens(*format, byte)) candidates_.emplace_back(*format, syntax_->tools);
    }
  }
  return read_possible_markup(byte, delta);
}

std::string AnswerParser::read_possible_markup(char byte, ReplyDelta& delta) {
  held_ += byte;
  for (auto candidate = candidates_.begin(); candidate != candidates_.end();) {
    ToolCallDelta call;
    const Read result = candidate->push(byte, call);
    if (candidate->has_calls()) {
      run_ = std::move(*candidate);
      candidates_.clear();
      held_.clear();
      add_call(std::move(call), delta);
      return {};
    }
    candidate = result == Read::more ? candidate + 1 : candidates_.erase(candidate);
  }
  Match silent = Match::no;
  for (const std::string_view marker : silent_) silent = std::max(silent, match_exactly(held_, marker));
  if (silent == Match::whole) {
    has_all_calls_ = !syntax_->call_formats.empty() && held_ == syntax_->call_formats[0]->turn_end;
    candidates_.clear();
    held_.clear();
    at_start_ = true;
    return {};
  }
  return silent == Match::no && candidates_.empty() ? give_up_markup(delta) : "";
}

std::string AnswerParser::give_up_markup(ReplyDelta& delta) {
  candidates_.clear();
  add_text(held_[0], delta);
  return std::exchange(held_, {}).substr(1);
}

void AnswerParser::add_text(char byte, ReplyDelta& delta) {
  space_ += byte;
  const bool markup_may_follow = !syntax_->call_formats.empty() || (at_start_ && syntax_->reasoning);
  if (is_space(byte) && markup_may_follow) return;
  delta.text += stops_.push(std::exchange(space_, {}));
  at_start_ = after_call_ = false;
}

void AnswerParser::add_call(ToolCallDelta call, ReplyDelta& delta) {
  if (!call.name.empty()) {
    ++calls_;
    space_.clear();
    delta.text += stops_.finish();
    at_start_ = false;
    after_call_ = true;
  }
  if (call.arguments.empty() && !call.complete) return;
  call.index = calls_ - 1;
  if (call.complete) ++complete_calls_;
  has_all_calls_ = call.complete && !syntax_->parallel_calls;
  delta.add(std::move(call));
}

}  // namespace treadle
