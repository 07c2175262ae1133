#include "server/generation.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "server/output_format.h"

namespace treadle {
namespace {

// Odd and irregular, so that the choices of one seed are not those of the next.
constexpr uint64_t kSeedStride = 0x9E3779B97F4A7C15;
constexpr size_t kMostBiasEntries = 1'000'000;

int count_media(const Prompt& prompt, Media::Kind kind) {
  const auto* chat = std::get_if<Chat>(&prompt);
  return chat == nullptr ? 0 : static_cast<int>(std::ranges::count(chat->media, kind, &Media::kind));
}

/// Carries a submitted order's events to its client. It lives on the I/O thread.
class Relay : public std::enable_shared_from_this<Relay> {
 public:
  Relay(SharedCall call, Order& order, std::span<const Request> requests)
      : call_(std::move(call)),
        responder_(std::move(order.responder)),
        choices_(order.choices),
        replies_(requests.size()),
        unfinished_(requests.size()),
        record_{.label = {call_->request().path, call_->model_name, order.stream},
                .backend = call_->model->info().device,
                .tool_format = call_->model->info().tool_format,
                .is_structured = order.settings.format.kind != OutputFormat::Kind::text,
                .images = count_media(requests[0].prompt, Media::Kind::image),
                .clips = count_media(requests[0].prompt, Media::Kind::audio)} {}

  /// The first events may arrive before this does.
  void adopt(Generation generation) {
    begin();
    exchange().on_end([self = shared_from_this(), generation = std::move(generation)](int) {
      if (self->unfinished_ > 0) generation.cancel();
      if (!std::exchange(self->settled_, true))
        self->metrics().fail(self->record_.label, "the client left before the end");
    });
  }

  void on_event(const Event& event) {
    begin();
    if (settled_ || exchange().over()) return;
    try {
      if (event.error) throw Error(*event.error);
      if (event.finish == Finish::cancelled) fail(ErrorKind::unavailable, "the engine cancelled the request");
      note(event);
      if (streams()) send(responder_->event(event));
      if (event.kind == Event::Kind::end && --unfinished_ == 0 && !settled_) complete();
    } catch (...) {
      abort(ApiError::current());
    }
  }

 private:
  Exchange& exchange() const { return *call_->exchange; }
  Metrics& metrics() const { return call_->service.metrics; }
  bool streams() const { return record_.label.stream; }

  void begin() {
    if (std::exchange(begun_, true)) return;
    metrics().start(record_.label);
    token_at_ = sent_at_ = seconds_now();
    exchange().on_tick([self = shared_from_this()](double now) { self->on_tick(now); });
    if (!streams()) return;
    exchange().begin_stream("text/event-stream");
    send(responder_->open());
  }

  void send(const std::string& frames) {
    if (frames.empty()) return;
    sent_at_ = seconds_now();
    exchange().write(frames);
  }

  void note(const Event& event) {
    Reply& reply = replies_[event.index];
    if (!streams()) reply.add(event);
    reply.usage = latest_ = event.usage;
    reply.finish = event.finish;
    if (event.kind == Event::Kind::progress) return;
    token_at_ = seconds_now();
    if (event.kind != Event::Kind::token) return;
    if (record_.first_token_seconds == 0)
      record_.first_token_seconds = token_at_ - call_->request().arrived_at;
    if (event.index == 0) record_.token_times.add(event.usage.generation_seconds);
  }

  void on_tick(double now) {
    const ServerSettings& settings = call_->settings();
    if (settled_) return;
    if (settings.token_timeout > 0 && now - token_at_ > settings.token_timeout) {
      abort({504,
             fmt::format("no token came for {:g} s (--token-timeout); send a shorter prompt, or try again",
                         settings.token_timeout),
             "", "token_timeout"});
    } else if (streams() && now - sent_at_ >= settings.keep_alive_interval) {
      send(responder_->keep_alive(latest_));
    }
  }

  Totals add_up() const {
    Totals totals;
    Usage& sum = totals.usage;
    int decoded = 0;
    for (size_t index = 0; index < replies_.size(); ++index) {
      const Usage& usage = replies_[index].usage;
      if (index % choices_ == 0) {
        sum.prompt_tokens += usage.prompt_tokens;
        sum.cached_tokens += usage.cached_tokens;
        sum.read_tokens += usage.read_tokens;
      }
      sum.generated_tokens += usage.generated_tokens;
      sum.reasoning_tokens += usage.reasoning_tokens;
      sum.draft_rounds += usage.draft_rounds;
      sum.drafted_tokens += usage.drafted_tokens;
      sum.accepted_drafts += usage.accepted_drafts;
      decoded += std::max(0, usage.generated_tokens - 1);
      sum.prompt_seconds = std::max(sum.prompt_seconds, usage.prompt_seconds);
      sum.generation_seconds = std::max(sum.generation_seconds, usage.generation_seconds);
    }
    totals.decode_rate = ratio(decoded, sum.generation_seconds);
    return totals;
  }

  void complete() {
    const ModelStats stats = call_->model->stats();
    Totals totals = add_up();
    record_.usage = totals.usage;
    record_.decode_rate = totals.decode_rate;
    record_.peak_bytes = totals.peak_bytes = stats.peak_bytes;
    record_.cache_enabled = stats.cache_limit > 0;
    record_.seconds = seconds_now() - call_->request().arrived_at;
    record_.finish_reason = finish_name(replies_[0].finish);
    const std::string last_frames = streams() ? responder_->close(totals) : "";
    settled_ = true;
    metrics().complete(record_);
    if (streams()) return end_stream(last_frames);
    // With log-probabilities the body may run to many megabytes.
    attempt_on(call_->service.workers, call_, [self = shared_from_this(), totals](const SharedCall& call) {
      call->respond(self->responder_->whole(self->replies_, totals));
    });
  }

  void abort(const ApiError& error) {
    if (std::exchange(settled_, true)) return;
    log_line("error", fmt::format("request {}: {}", call_->id, error.what()));
    metrics().fail(record_.label, error.what());
    streams() ? end_stream(responder_->fail(error)) : exchange().respond(error.response(call_->error_shape));
  }

  void end_stream(const std::string& last_frames) {
    send(last_frames);
    exchange().end_stream({});
  }

  SharedCall call_;
  std::unique_ptr<Responder> responder_;
  size_t choices_;
  std::vector<Reply> replies_;  // A stream keeps only their figures.
  size_t unfinished_;
  RequestRecord record_;
  Usage latest_;
  double token_at_ = 0;
  double sent_at_ = 0;
  bool begun_ = false;
  bool settled_ = false;  // Counted as completed or as failed.
};

void apply_strict_budget(Request& request, const Model& model, int budget) {
  const auto prompt = std::ssize(model.tokenize(request.prompt, request.add_special_tokens));
  const int64_t reply = request.prefill_only ? 0 : std::max(1, request.max_tokens);
  if (prompt + reply > budget) {
    fail(ErrorKind::context_overflow,
         "prompt is too long: {} tokens > {} maximum ({} in the prompt and {} for max_tokens, against "
         "--max-kv-size)",
         prompt + reply, budget, prompt, reply);
  }
  if (request.max_tokens < 0) request.max_tokens = budget - static_cast<int>(prompt);
}

/// Each choice gets its own copy of a prompt and its settings, so a small body could otherwise fill the
/// memory.
void check_copies(const Call& call, const Order& order) {
  const size_t limit = call.settings().http.body_bytes;
  if (call.request().body.size() * order.choices > limit)
    reject("n", "times the size of the body must be at most {} bytes (--max-body-size)", limit);
  if (order.settings.sampling.logit_bias.size() * order.prompts.size() * order.choices > kMostBiasEntries)
    reject("logit_bias", "must have at most {} entries over all choices", kMostBiasEntries);
}

std::vector<Request> requests_of(const Call& call, Order& order) {
  check_copies(call, order);
  std::vector<Request> requests;
  for (Prompt& prompt : order.prompts) {
    Request request = order.settings;
    request.prompt = std::move(prompt);
    request.tenant = call.tenant();
    request.adapter = call.adapter;
    if (const int budget = call.settings().max_kv_size; budget > 0)
      apply_strict_budget(request, *call.model, budget);
    for (int choice = 0; choice < order.choices; ++choice) {
      std::optional<uint64_t>& seed = requests.emplace_back(request).sampling.seed;
      if (seed) *seed += choice * kSeedStride;
    }
  }
  return requests;
}

/// The engine's messages about a setting begin with its name, which is also its field's.
ApiError with_field(const Error& error, const Call& call, const Order& order) {
  ApiError named(error);
  const std::string_view message = error.what();
  // An error in the output format starts with a path, which is made to start at the request's field.
  const std::string_view root = message.substr(0, message.find_first_of(".: "));
  if (const std::string field = output_format_field(call.body());
      !field.empty() && (root == "schema" || root == "regex" || root == "choice")) {
    return {400, field + std::string(message.substr(root.size())), field};
  }
  const std::string_view first_word = message.substr(0, message.find(' '));
  // An error in an image or a sound starts with the place of its part.
  if (named.status == 400 && first_word.ends_with("]:")) {
    named.param = first_word.substr(0, first_word.size() - 1);
    return named;
  }
  if (named.status == 400) named.param = call.json[first_word].is_null() ? order.prompt_field : first_word;
  return named;
}

}  // namespace

std::string_view finish_name(Finish finish) {
  if (finish == Finish::tool_calls) return "tool_calls";
  return finish == Finish::length ? "length" : "stop";
}

void generate(const SharedCall& call, Order order) {
  try {
    std::vector<Request> requests = requests_of(*call, order);
    const auto relay = std::make_shared<Relay>(call, order, requests);
    Exchange& exchange = *call->exchange;
    const Generation generation =
        call->model->submit(std::move(requests), [relay, &exchange](const Event& event) {
          exchange.post([relay, event] { relay->on_event(event); });
        });
    exchange.post([relay, generation] { relay->adopt(generation); });
  } catch (const Error& error) {
    throw with_field(error, *call, order);
  }
}

}  // namespace treadle
