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

/// Ids differ between the turns of a conversation, yet a request with a seed repeats them.
uint64_t call_id_stem(const Job& job) {
  uint64_t stem = job.sampling.seed.value_or(0);
  for (const int32_t token : job.prompt) stem = (stem + token + 1) * 0x9E3779B97F4A7C15;
  return stem;
}

Finish finish_of(JobEnd end, bool has_calls) {
  switch (end) {
    case JobEnd::stopped:
      return has_calls ? Finish::tool_calls : Finish::stop;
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
                         std::vector<int32_t> end_tokens, const Tokenizer* tokenizer, ReplyPlan plan,
                         std::shared_ptr<const EventHandler> handler)
    : index_(index),
      handler_(std::move(handler)),
      on_logits_(request.on_logits),
      end_tokens_(std::move(end_tokens)),
      top_logprobs_(job.top_logprobs),
      parser_(std::move(plan.syntax), request.stop),
      guide_(std::move(plan.guide)),
      call_id_stem_(call_id_stem(job)),
      usage_{.prompt_tokens = static_cast<int>(job.prompt.size())},
      submitted_at_(seconds_now()),
      in_blocks_(plan.in_blocks),
      reports_blocks_(request.report_blocks) {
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

void EventStream::fill(Event& event, ReplyDelta delta) {
  event.usage.reasoning_tokens = usage_.reasoning_tokens = parser_.reasoning_tokens();
  event.reasoning = std::move(delta.reasoning);
  event.text = std::move(delta.text);
  event.tool_calls = std::move(delta.calls);
  for (ToolCallDelta& call : event.tool_calls) {
    if (!call.name.empty()) call.id = fmt::format("call_{:016x}{:04x}", call_id_stem_, call.index);
  }
}

void EventStream::on_prefill(int done, int reused) {
  usage_.read_tokens = done;
  usage_.cached_tokens = reused;
  usage_.prompt_seconds = seconds_now() - submitted_at_;
  report_first_prompt_token();
  (*handler_)(new_event(Event::Kind::progress));
}

void EventStream::on_logits(std::span<const int32_t> tokens, std::span<float> logits) {
  on_logits_(tokens, logits);
  if (std::ranges::all_of(logits, [](float logit) { return logit == -INFINITY; }))
    fail("the logits processor left no token to choose: every logit is minus infinity");
}

void EventStream::on_prompt_score(const Sample& sample) {
  report_first_prompt_token();
  Event event = new_event(Event::Kind::prompt_token);
  event.token = token_of(sample, std::max(0, top_logprobs_));
  (*handler_)(event);
}

void EventStream::on_block(std::span<const int32_t> tokens) {
  if (!reports_blocks_) return;
  Event event = new_event(Event::Kind::block);
  event.block.assign(tokens.begin(), tokens.end());
  (*handler_)(event);
}

bool EventStream::is_end_token(int32_t token) const {
  return std::ranges::find(end_tokens_, token) != end_tokens_.end();
}

bool EventStream::on_token(const Sample& sample) {
  const double elapsed = seconds_now() - submitted_at_;
  // Denoising the first block is generation, though no token comes before it is done.
  if (++usage_.generated_tokens == 1 && !in_blocks_) usage_.prompt_seconds = elapsed;
  usage_.generation_seconds = elapsed - usage_.prompt_seconds;

  Event event = new_event(Event::Kind::token);
  event.token = token_of(sample, top_logprobs_);
  event.from_draft = sample.guessed;
  const bool is_end = is_end_token(event.token.id);
  ReplyDelta delta;
  if (detokenizer_ && !is_end) parser_.push(detokenizer_->push(event.token.id), delta);
  if (guide_) guide_->accept(event.token.id, parser_);
  fill(event, std::move(delta));
  (*handler_)(event);
  return !is_end && !parser_.answer().has_ended() && !(guide_ && guide_->finished());
}

void EventStream::on_end(JobEnd end, const Error* error) noexcept {
  try {
    Event event = new_event(Event::Kind::end);
    ReplyDelta delta;
    parser_.finish(detokenizer_ ? detokenizer_->finish() : "", end == JobEnd::stopped, delta);
    fill(event, std::move(delta));
    event.finish = finish_of(end, parser_.has_only_complete_calls());
    event.stop_string = parser_.answer().stop_string().value_or("");
    if (error != nullptr) event.error = *error;
    (*handler_)(event);
  } catch (...) {
    warn("the handler of a request's last event failed: {}", current_error().what());
  }
}

}  // namespace treadle
