#include "api/event_stream.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"

namespace treadle {
namespace {

Token token_of(const Sample& sample, int top_logprobs) {
  Token token{sample.chosen.token, top_logprobs < 0 ? NAN : sample.chosen.logprob};
  for (int i = 0; i < top_logprobs; ++i)
    token.alternatives.push_back({sample.top[i].token, sample.top[i].logprob});
  return token;
}

Finish finish_of(JobEnd end) {
  switch (end) {
    case JobEnd::stopped:
      return Finish::stop;
    case JobEnd::length:
      return Finish::length;
    case JobEnd::cancelled:
      return Finish::cancelled;
    case JobEnd::failed:
      break;
  }
  return Finish::failed;
}

}  // namespace

void Reply::add(const Event& event) {
  text += event.text;
  reasoning += event.reasoning;
  for (const ToolCallDelta& delta : event.tool_calls) {
    if (delta.index == tool_calls.size()) tool_calls.push_back({delta.id, delta.name});
    tool_calls.back().arguments += delta.arguments;
    tool_calls.back().complete = delta.complete;
  }
  usage = event.usage;
  if (event.kind == Event::Kind::token) tokens.push_back(event.token);
  if (event.kind == Event::Kind::prompt_token) prompt_tokens.push_back(event.token);
  if (event.kind != Event::Kind::end) return;
  finish = event.finish;
  stop_string = event.stop_string;
  error = event.error;
}

EventStream::EventStream(const Request& request, const Job& job, size_t index,
                         std::vector<int32_t> end_tokens, const Tokenizer* tokenizer,
                         std::shared_ptr<const EventHandler> handler)
    : index_(index),
      handler_(std::move(handler)),
      on_logits_(request.on_logits),
      end_tokens_(std::move(end_tokens)),
      top_logprobs_(job.top_logprobs),
      stops_(request.stop),
      usage_{.prompt_tokens = static_cast<int>(job.prompt.size())},
      submitted_at_(seconds_now()) {
  if (job.score_prompt) unreported_first_token_ = job.prompt[0];
  // An answer starts a text of its own, so the space that SentencePiece puts before it is dropped.
  const auto* chat = std::get_if<Chat>(&request.prompt);
  if (tokenizer != nullptr) detokenizer_.emplace(*tokenizer, chat == nullptr || chat->continue_final_message);
}

void EventStream::report_first_prompt_token() {
  if (!unreported_first_token_) return;
  Event event = new_event(Event::Kind::prompt_token);
  event.token = {*unreported_first_token_, NAN};
  unreported_first_token_.reset();
  (*handler_)(event);
}

void EventStream::on_prefill(int done, int reused) {
  usage_.read_tokens = done;
  usage_.cached_tokens = reused;
  usage_.prompt_seconds = seconds_now() - submitted_at_;
  report_first_prompt_token();
  (*handler_)(new_event(Event::Kind::progress));
}

void EventStream::on_prompt_score(const Sample& sample) {
  report_first_prompt_token();
  Event event = new_event(Event::Kind::prompt_token);
  event.token = token_of(sample, std::max(0, top_logprobs_));
  (*handler_)(event);
}

bool EventStream::on_token(const Sample& sample) {
  const double elapsed = seconds_now() - submitted_at_;
  if (++usage_.generated_tokens == 1) usage_.prompt_seconds = elapsed;
  usage_.generation_seconds = elapsed - usage_.prompt_seconds;

  Event event = new_event(Event::Kind::token);
  event.token = token_of(sample, top_logprobs_);
  const bool is_end = std::ranges::find(end_tokens_, event.token.id) != end_tokens_.end();
  if (detokenizer_ && !is_end) event.text = stops_.push(detokenizer_->push(event.token.id));
  (*handler_)(event);
  return !is_end && !stops_.matched();
}

void EventStream::on_end(JobEnd end, const Error* error) noexcept {
  try {
    Event event = new_event(Event::Kind::end);
    if (detokenizer_) event.text = stops_.push(detokenizer_->finish());
    event.text += stops_.finish();
    event.finish = finish_of(end);
    event.stop_string = stops_.matched().value_or("");
    if (error != nullptr) event.error = *error;
    (*handler_)(event);
  } catch (...) {
    warn("the handler of a request's last event failed: {}", current_error().what());
  }
}

}  // namespace treadle
