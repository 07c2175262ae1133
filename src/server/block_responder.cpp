#include "server/block_responder.h"

namespace treadle {

Json BlockResponder::whole(std::span<const Reply> replies, const Totals& totals) {
  const Reply& reply = replies[0];
  Event all{.kind = Event::Kind::end,
            .text = reply.text,
            .finish = reply.finish,
            .stop_string = reply.stop_string,
            .reasoning = reply.reasoning};
  for (const ToolCall& call : reply.tool_calls)
    all.tool_calls.push_back({all.tool_calls.size(), call.id, call.name, call.arguments, call.complete});
  event(all);
  return conclude(totals);
}

std::string BlockResponder::event(const Event& event) {
  add_words(ReplyBlock::Kind::reasoning, event.reasoning);
  add_words(ReplyBlock::Kind::text, event.text);
  for (const ToolCallDelta& delta : event.tool_calls) add_to_call(delta);
  if (event.kind == Event::Kind::end) {
    finish_ = event.finish;
    stop_string_ = event.stop_string;
    if (in_call()) end(false);
    if (open_) end(finish_ != Finish::length);
  }
  return take_frames();
}

void BlockResponder::emit(std::string_view type, const Json& data) {
  std::string members = data.dump();
  members[0] = data.as_object().empty() ? ' ' : ',';
  frames_ += fmt::format("event: {0}\ndata: {{\"type\":\"{0}\"{1}\n\n", type, members);
}

void BlockResponder::add_words(ReplyBlock::Kind kind, std::string_view words) {
  if (words.empty()) return;
  if (kind == ReplyBlock::Kind::text && in_call()) {
    after_call_ += words;
    return;
  }
  if (!open_ || open_->kind != kind) begin(kind);
  extend(words);
}

void BlockResponder::add_to_call(const ToolCallDelta& delta) {
  if (delta.index == calls_) {
    ++calls_;
    begin(ReplyBlock::Kind::call, delta.id, delta.name);
  }
  if (!in_call()) return;
  extend(delta.arguments);
  if (delta.complete) end(true);
}

void BlockResponder::begin(ReplyBlock::Kind kind, std::string call_id, std::string name) {
  while (open_) end(!in_call());
  open_ = ReplyBlock{kind, blocks_++, "", std::move(call_id), std::move(name)};
  on_begin(*open_);
}

void BlockResponder::extend(std::string_view more) {
  if (more.empty()) return;
  open_->content += more;
  on_more(*open_, more);
}

void BlockResponder::end(bool complete) {
  open_->complete = complete;
  on_end(*open_);
  open_.reset();
  add_words(ReplyBlock::Kind::text, std::exchange(after_call_, {}));
}

}  // namespace treadle
