#include "server/metrics.h"

#include <fmt/core.h>

#include <chrono>

#include "core/system.h"
#include "core/utf8.h"

namespace treadle {
namespace {

constexpr size_t kRecentRequests = 32;

Json window_rate(size_t tokens, double seconds) {
  return seconds > 0 ? Json(static_cast<double>(tokens - 1) / seconds) : Json();
}

Json describe(const RequestLabel& label) {
  return Json::object({{"timestamp_unix", unix_time()},
                       {"endpoint", label.endpoint},
                       {"model", label.model},
                       {"stream", label.stream}});
}

Json describe(const RequestRecord& record) {
  const Usage& usage = record.usage;
  Json json = describe(record.label);
  for (const auto& [key, value] : std::initializer_list<Json::Member>{
           {"backend", record.backend},
           {"prompt_tokens", usage.prompt_tokens},
           {"cached_tokens", usage.cached_tokens},
           {"completion_tokens", usage.generated_tokens},
           {"generated_tokens", usage.generated_tokens},
           {"reasoning_tokens", usage.reasoning_tokens},
           {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
           {"image_count", record.images},
           {"audio_count", record.clips},
           {"draft_rounds", usage.draft_rounds},
           {"draft_n", usage.drafted_tokens},
           {"draft_n_accepted", usage.accepted_drafts},
           {"prompt_eval_time_s", usage.prompt_seconds},
           {"ttft_s", record.first_token_seconds},
           {"decode_elapsed_s", usage.generation_seconds},
           {"request_elapsed_s", record.seconds},
           {"prefill_tok_s", usage.prompt_rate()},
           {"decode_tok_s", record.decode_rate},
           {"request_tok_s", ratio(usage.generated_tokens, record.seconds)},
           {"sliding_decode_tok_s_first_32", record.token_times.first_rate(32)},
           {"sliding_decode_tok_s_first_64", record.token_times.first_rate(64)},
           {"sliding_decode_tok_s_last_32", record.token_times.last_rate(32)},
           {"sliding_decode_tok_s_last_64", record.token_times.last_rate(64)},
           {"peak_memory_gb", static_cast<double>(record.peak_bytes) / 1e9},
           {"finish_reason", record.finish_reason},
           {"structured_output", record.is_structured},
           {"tool_parser", record.tool_format.empty() ? Json() : Json(record.tool_format)},
           {"tool_calls", record.finish_reason == "tool_calls"},
           {"apc_enabled", record.cache_enabled}}) {
    json.set(key, value);
  }
  return json;
}

/// By Prometheus's custom, the name of a counter ends in "_total".
std::string heading(std::string_view name, std::string_view help, std::string_view type = {}) {
  if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
  return fmt::format("# HELP treadle_{0} {1}\n# TYPE treadle_{0} {2}\n", name, help, type);
}

template <typename T>
std::string single(std::string_view name, std::string_view help, T value) {
  return heading(name, help) + fmt::format("treadle_{} {}\n", name, value);
}

std::string model_label(const ModelStatus& model) {
  std::string escaped;
  for (const char letter : model.served->id()) {
    if (letter == '"' || letter == '\\' || letter == '\n') escaped += '\\';
    escaped += letter == '\n' ? 'n' : letter;
  }
  return fmt::format("{{model=\"{}\"}}", escaped);
}

std::string model_series(std::span<const ModelStatus> models) {
  std::string text = heading("model_loaded", "Whether the model is in memory.");
  for (const ModelStatus& model : models)
    text += fmt::format("treadle_model_loaded{} {}\n", model_label(model), model.stats ? 1 : 0);
  const auto add = [&](std::string_view name, std::string_view help, auto ModelStats::*field) {
    text += heading(name, help);
    for (const ModelStatus& model : models) {
      if (model.stats)
        text += fmt::format("treadle_{}{} {}\n", name, model_label(model), *model.stats.*field);
    }
  };
  add("sequences_running", "Sequences in the batch.", &ModelStats::running);
  add("sequences_waiting", "Sequences in the queue.", &ModelStats::waiting);
  add("memory_active_bytes", "Weights, scratch and the cache of running requests.",
      &ModelStats::active_bytes);
  add("memory_cached_bytes", "Cache that is kept only for reuse.", &ModelStats::cached_bytes);
  add("memory_peak_bytes", "The most memory in use since the last reset.", &ModelStats::peak_bytes);
  add("memory_limit_bytes", "The model's share of the memory limit.", &ModelStats::memory_limit);
  add("steps_total", "Forward passes.", &ModelStats::steps);
  add("draft_rounds_total", "Times that a sequence's drafts were checked.", &ModelStats::draft_rounds);
  add("draft_tokens_total", "Drafted tokens.", &ModelStats::drafted_tokens);
  add("draft_tokens_accepted_total", "Those that were right.", &ModelStats::accepted_drafts);
  add("cache_hits_total", "Prompts that began in the cache.", &ModelStats::cache_hits);
  add("cache_misses_total", "Prompts that did not.", &ModelStats::cache_misses);
  add("cache_evictions_total", "Evictions from the prefix cache.", &ModelStats::evictions);
  add("preemptions_total", "Sequences set aside for lack of memory.", &ModelStats::preemptions);
  add("disk_cache_bytes", "The size of the disk cache.", &ModelStats::disk_bytes);
  add("images_total", "Images in prompts.", &ModelStats::images);
  add("audio_clips_total", "Audio clips in prompts.", &ModelStats::clips);
  add("encoded_items_total", "Images and clips that were encoded.", &ModelStats::encoded_items);
  add("encoder_cache_hits_total", "Images and clips whose encoding was reused.",
      &ModelStats::encoder_cache_hits);
  add("disk_cache_hits_total", "Reads from the disk cache.", &ModelStats::disk_hits);
  return text;
}

}  // namespace

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

double ratio(double dividend, double divisor) {
  return divisor > 0 ? dividend / divisor : 0;
}

void TokenTimes::add(double seconds) {
  if (first_.size() < kWidestWindow) first_.push_back(seconds);
  if (last_.size() == kWidestWindow) last_.pop_front();
  last_.push_back(seconds);
}

Json TokenTimes::first_rate(size_t window) const {
  const size_t tokens = std::min(window, first_.size());
  return tokens < 2 ? Json() : window_rate(tokens, first_[tokens - 1] - first_[0]);
}

Json TokenTimes::last_rate(size_t window) const {
  const size_t tokens = std::min(window, last_.size());
  return tokens < 2 ? Json() : window_rate(tokens, last_.back() - last_[last_.size() - tokens]);
}

void Metrics::Histogram::add(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) at_most[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::text(std::string_view name, std::string_view help) const {
  std::string lines = heading(name, help, "histogram");
  for (size_t i = 0; i < kBounds.size(); ++i)
    lines += fmt::format("treadle_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], at_most[i]);
  return lines +
         fmt::format("treadle_{0}_bucket{{le=\"+Inf\"}} {1}\ntreadle_{0}_sum {2}\ntreadle_{0}_count {1}\n",
                     name, count, sum);
}

Metrics::Metrics() : started_at_(seconds_now()) {}

void Metrics::start(const RequestLabel& label) {
  ++started_;
  streamed_ += label.stream ? 1 : 0;
  last_request_at_ = unix_time();
}

void Metrics::complete(const RequestRecord& record) {
  const Usage& usage = record.usage;
  prompt_tokens_ += usage.prompt_tokens;
  cached_tokens_ += usage.cached_tokens;
  generated_tokens_ += usage.generated_tokens;
  draft_rounds_ += usage.draft_rounds;
  drafted_tokens_ += usage.drafted_tokens;
  accepted_drafts_ += usage.accepted_drafts;
  decode_seconds_ += usage.generation_seconds;
  decoded_tokens_ += record.decode_rate * usage.generation_seconds;
  duration_.add(record.seconds);
  if (usage.generated_tokens > 0) first_token_.add(record.first_token_seconds);
  if (record.decode_rate > 0) per_token_.add(1 / record.decode_rate);
  if (recent_.size() == kRecentRequests) recent_.pop_front();
  recent_.push_back(describe(record));
}

void Metrics::fail(const RequestLabel& label, std::string_view error) {
  ++failed_;
  last_error_ = describe(label);
  last_error_.set("error", repair_utf8(error));
}

Json Metrics::json() const {
  const Json summary =
      Json::object({{"uptime_s", seconds_now() - started_at_},
                    {"requests_started", started_},
                    {"requests_completed", duration_.count},
                    {"requests_failed", failed_},
                    {"streaming_requests", streamed_},
                    {"in_flight", in_flight()},
                    {"prompt_tokens_total", prompt_tokens_},
                    {"cached_tokens_total", cached_tokens_},
                    {"completion_tokens_total", generated_tokens_},
                    {"generated_tokens_total", generated_tokens_},
                    {"draft_rounds_total", draft_rounds_},
                    {"draft_n_total", drafted_tokens_},
                    {"draft_n_accepted_total", accepted_drafts_},
                    {"avg_request_time_s", ratio(duration_.sum, static_cast<double>(duration_.count))},
                    {"avg_request_tok_s", ratio(static_cast<double>(generated_tokens_), duration_.sum)},
                    {"avg_decode_tok_s", ratio(decoded_tokens_, decode_seconds_)},
                    {"last_request_at", last_request_at_},
                    {"last_error", last_error_}});
  return Json::object({{"latest", recent_.empty() ? Json() : recent_.back()},
                       {"recent", Json::Array(recent_.begin(), recent_.end())},
                       {"summary", summary}});
}

std::string Metrics::prometheus(std::span<const ModelStatus> models) const {
  return single("uptime_seconds", "Time since the server started.", seconds_now() - started_at_) +
         single("requests_started_total", "Generating requests that were accepted.", started_) +
         single("requests_completed_total", "Those that were answered in full.", duration_.count) +
         single("requests_failed_total", "Those that failed or were abandoned.", failed_) +
         single("requests_in_flight", "Those under way.", in_flight()) +
         single("prompt_tokens_total", "Prompt tokens of completed requests.", prompt_tokens_) +
         single("cached_tokens_total", "Those that came from the cache.", cached_tokens_) +
         single("generated_tokens_total", "Generated tokens of completed requests.", generated_tokens_) +
         first_token_.text("time_to_first_token_seconds", "From a request's arrival to its first token.") +
         per_token_.text("time_per_token_seconds", "A request's mean time for each further token.") +
         duration_.text("request_duration_seconds", "From a request's arrival to its last token.") +
         model_series(models);
}

}  // namespace treadle
