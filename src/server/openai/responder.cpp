#include "server/openai/responder.h"

#include <cmath>

namespace treadle {
namespace {

constexpr std::string_view kDone = "data: [DONE]\n\n";

std::string frame(const Json& data) {
  return "data: " + data.dump() + "\n\n";
}

Json usage_json(const Usage& usage) {
  return Json::object(
      {{"prompt_tokens", usage.prompt_tokens},
       {"completion_tokens", usage.generated_tokens},
       {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
       {"prompt_tokens_details", Json::object({{"cached_tokens", usage.cached_tokens}})},
       {"completion_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning_tokens}})}});
}

/// In the shape that llama.cpp and mlx-vlm share.
Json timings_json(const Totals& totals) {
  const Usage& usage = totals.usage;
  return Json::object({{"prompt_n", usage.prompt_tokens - usage.cached_tokens},
                       {"cache_n", usage.cached_tokens},
                       {"predicted_n", usage.generated_tokens},
                       {"prompt_ms", 1000 * usage.prompt_seconds},
                       {"prompt_per_token_ms", ratio(1000, usage.prompt_rate())},
                       {"prompt_per_second", usage.prompt_rate()},
                       {"predicted_ms", 1000 * usage.generation_seconds},
                       {"predicted_per_token_ms", ratio(1000, totals.decode_rate)},
                       {"predicted_per_second", totals.decode_rate},
                       {"draft_rounds", usage.draft_rounds},
                       {"draft_n", usage.drafted_tokens},
                       {"draft_n_accepted", usage.accepted_drafts},
                       {"peak_memory", static_cast<double>(totals.peak_bytes) / 1e9}});
}

void add_totals(Json& answer, const Totals& totals) {
  answer.set("usage", usage_json(totals.usage));
  answer.set("timings", timings_json(totals));
}

}  // namespace

Json logprob_json(float logprob) {
  return std::isfinite(logprob) ? static_cast<double>(logprob) : -9999.0;
}

OpenAiResponder::OpenAiResponder(const Call& call, const Names& names)
    : model_(*call.model),
      names_(names),
      id_(std::string(names.id_prefix) + call.id),
      model_name_(call.model_name),
      created_(static_cast<int64_t>(unix_time())),
      include_usage_(call.body()["stream_options"]["include_usage"].boolean().value_or(false)) {
  Json shared = envelope(names_.chunk);
  if (include_usage_) shared.set("usage", nullptr);
  chunk_start_ = "data: " + shared.dump();
  chunk_start_.back() = ',';
}

Json OpenAiResponder::envelope(std::string_view object) const {
  return Json::object({{"id", id_}, {"object", object}, {"created", created_}, {"model", model_name_}});
}

Json OpenAiResponder::choice(size_t index, std::string_view key, Json content, Json logprobs,
                             std::optional<Finish> finish) {
  Json json = Json::object({{"index", index}});
  json.set(std::string(key), std::move(content));
  json.set("logprobs", std::move(logprobs));
  json.set("finish_reason", finish ? Json(finish_name(*finish)) : Json());
  return json;
}

Json OpenAiResponder::whole(std::span<const Reply> replies, const Totals& totals) {
  Json answer = envelope(names_.whole);
  Json& choices = answer.set("choices", Json::array());
  for (size_t index = 0; index < replies.size(); ++index)
    choices.push_back(whole_choice(index, replies[index]));
  add_totals(answer, totals);
  return answer;
}

std::string OpenAiResponder::chunk(const Json& choice, const Usage* final_usage) const {
  std::string timings;
  if (final_usage != nullptr) {
    const Totals own{*final_usage, final_usage->generation_rate(), model_.stats().peak_bytes};
    timings = ",\"timings\":" + timings_json(own).dump();
  }
  return fmt::format("{}\"choices\":[{}]{}}}\n\n", chunk_start_, choice.dump(), timings);
}

std::string OpenAiResponder::keep_alive(const Usage& latest) {
  return fmt::format(": keepalive {}/{}\n\n", latest.read_tokens, latest.prompt_tokens);
}

std::string OpenAiResponder::close(const Totals& totals) {
  if (!include_usage_) return std::string(kDone);
  Json last = envelope(names_.chunk);
  last.set("choices", Json::array());
  add_totals(last, totals);
  return frame(last).append(kDone);
}

std::string OpenAiResponder::fail(const ApiError& error) {
  return frame(error.json()).append(kDone);
}

}  // namespace treadle
