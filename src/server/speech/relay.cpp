#include "server/speech/relay.h"

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "media/audio.h"
#include "server/media/base64.h"

// A piece of sound passes three threads: the engine makes it, one of the service's encoders turns it into
// bytes, and the I/O thread sends those.

namespace treadle {
namespace {

using Delivery = SpeechOrder::Delivery;

constexpr const char* kFinishHeader = "X-Finish-Reason";

std::string finish_reason(SpeechEnd end) {
  if (end == SpeechEnd::stalled) return "stalled";
  return end == SpeechEnd::length ? "length" : "stop";
}

std::string event(const Json& data) {
  return "data: " + data.dump() + "\n\n";
}

std::string last_event(const Speech& last) {
  const Usage& usage = last.usage;
  return event(Json::object(
      {{"type", "speech.audio.done"},
       {"finish_reason", finish_reason(last.end)},
       {"usage",
        Json::object({{"input_tokens", usage.prompt_tokens},
                      {"input_tokens_details", Json::object({{"cached_tokens", usage.cached_tokens}})},
                      {"output_tokens", usage.generated_tokens},
                      {"total_tokens", usage.prompt_tokens + usage.generated_tokens}})}}));
}

/// Turns pieces of sound into the bytes of an answer's body.
class BodyEncoder {
 public:
  BodyEncoder(const SpeechOrder& order, int model_rate)
      : delivery_(order.delivery),
        resampler_(model_rate, order.rate),
        writer_(AudioWriter::create(order.format, order.rate)) {}

  /// Returns those that are ready to be sent.
  std::string add(const Speech& piece) {
    const bool last = piece.end != SpeechEnd::not_yet;
    held_ += writer_->write(last ? resampler_.finish() : resampler_.push(piece.samples));
    if (last) held_ += writer_->finish();
    if (delivery_ == Delivery::whole) {
      if (!last) return {};
      const std::string header = writer_->final_header();
      held_.replace(0, header.size(), header);
    }
    std::string bytes = std::exchange(held_, {});
    if (delivery_ != Delivery::events) return bytes;
    if (!bytes.empty())
      bytes = event(Json::object({{"type", "speech.audio.delta"}, {"audio", encode_base64(bytes)}}));
    return last ? bytes + last_event(piece) : bytes;
  }

 private:
  Delivery delivery_;
  Resampler resampler_;
  std::unique_ptr<AudioWriter> writer_;
  std::string held_;
};

/// Carries the bytes to the client. It lives on the I/O thread. The answer begins with the first sound, so
/// that a failure before that has its proper status.
class SoundRelay : public std::enable_shared_from_this<SoundRelay> {
 public:
  SoundRelay(SharedCall call, const SpeechOrder& order)
      : call_(std::move(call)),
        delivery_(order.delivery),
        content_type_(delivery_ == Delivery::events ? "text/event-stream" : content_type(order.format)),
        record_{.label = {call_->request().path, call_->model_name, delivery_ != Delivery::whole},
                .backend = call_->model->info().device,
                .clips = static_cast<int>(order.request.voices.size())} {}

  /// The first pieces may arrive before this does.
  void adopt(Generation generation) {
    begin();
    exchange().on_end([self = shared_from_this(), generation = std::move(generation)](int) {
      generation.cancel();
      if (!std::exchange(self->settled_, true))
        self->metrics().fail(self->record_.label, "the client left before the end");
    });
  }

  /// `status` is the piece that gave the bytes, without its sound.
  void on_bytes(const Speech& status, std::string bytes) {
    begin();
    if (settled_ || exchange().over()) return;
    if (status.error) return abort(ApiError(*status.error));
    if (status.end == SpeechEnd::cancelled) return abort({503, "the engine cancelled the request"});
    heard_at_ = seconds_now();
    if (record_.first_token_seconds == 0)
      record_.first_token_seconds = heard_at_ - call_->request().arrived_at;
    if (delivery_ != Delivery::whole) send(std::exchange(bytes, {}));
    if (status.end == SpeechEnd::not_yet || exchange().over()) return;
    count_as_complete(status);
    const HttpHeaders finish{{kFinishHeader, record_.finish_reason}};
    streaming_ ? exchange().end_stream(finish)
               : exchange().respond({200, content_type_, std::move(bytes), finish});
  }

 private:
  Exchange& exchange() const { return *call_->exchange; }
  Metrics& metrics() const { return call_->service.metrics; }

  void begin() {
    if (std::exchange(begun_, true)) return;
    metrics().start(record_.label);
    heard_at_ = sent_at_ = seconds_now();
    exchange().on_tick([self = shared_from_this()](double now) { self->on_tick(now); });
  }

  void send(std::string_view bytes) {
    if (!std::exchange(streaming_, true)) {
      exchange().add_header("Trailer", kFinishHeader);
      exchange().begin_stream(content_type_);
    }
    sent_at_ = seconds_now();
    exchange().write(bytes);
  }

  void on_tick(double now) {
    const ServerSettings& settings = call_->settings();
    if (settings.token_timeout > 0 && now - heard_at_ > settings.token_timeout) {
      abort({504,
             fmt::format("no sound came for {:g} s (--token-timeout); try again", settings.token_timeout), "",
             "token_timeout"});
    } else if (delivery_ == Delivery::events && now - sent_at_ >= settings.keep_alive_interval) {
      send(": keepalive\n\n");
    }
  }

  void count_as_complete(const Speech& last) {
    if (last.stalled_parts > 0)
      warn("request {}: the model stalled in {} of {} parts", call_->id, last.stalled_parts, last.parts);
    const ModelStats stats = call_->model->stats();
    record_.usage = last.usage;
    record_.decode_rate = last.usage.generation_rate();
    record_.peak_bytes = stats.peak_bytes;
    record_.cache_enabled = stats.cache_limit > 0;
    record_.seconds = seconds_now() - call_->request().arrived_at;
    record_.finish_reason = finish_reason(last.end);
    settled_ = true;
    metrics().complete(record_);
  }

  void abort(const ApiError& error) {
    if (std::exchange(settled_, true)) return;
    log_line("error", fmt::format("request {}: {}", call_->id, error.what()));
    metrics().fail(record_.label, error.what());
    if (!streaming_) return exchange().respond(error.response());
    if (delivery_ == Delivery::audio) return exchange().break_stream(error.status);
    send(event(error.json()));
    exchange().end_stream({});
  }

  SharedCall call_;
  Delivery delivery_;
  std::string content_type_;
  RequestRecord record_;
  double heard_at_ = 0;
  double sent_at_ = 0;
  bool begun_ = false;
  bool streaming_ = false;
  bool settled_ = false;  // Counted as completed or as failed.
};

}  // namespace

void relay_speech(const SharedCall& call, const SpeechOrder& order) {
  const auto relay = std::make_shared<SoundRelay>(call, order);
  const auto encoder = std::make_shared<BodyEncoder>(order, call->model->info().speech_rate);
  const auto strand = std::make_shared<Strand>(call->service.encoders);
  Exchange& exchange = *call->exchange;
  const auto encode = [relay, encoder, &exchange](const Speech& piece) {
    Speech status{.end = piece.end,
                  .error = piece.error,
                  .usage = piece.usage,
                  .parts = piece.parts,
                  .stalled_parts = piece.stalled_parts};
    std::string bytes;
    try {
      if (!piece.error && !exchange.over()) bytes = encoder->add(piece);
    } catch (...) {
      status.error = current_error();
    }
    exchange.post(
        [relay, status, bytes = std::move(bytes)]() mutable { relay->on_bytes(status, std::move(bytes)); });
  };
  const Generation generation = call->model->submit_speech(
      order.request,
      [strand, encode](const Speech& piece) { strand->post([encode, piece] { encode(piece); }); });
  exchange.post([relay, generation] { relay->adopt(generation); });
}

}  // namespace treadle
