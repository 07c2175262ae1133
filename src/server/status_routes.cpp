#include <algorithm>
#include <ctime>

#include "core/utf8.h"
#include "server/api_error.h"
#include "server/routes.h"

namespace treadle {
namespace {

using Models = std::vector<ModelStatus>;

/// Over the loaded models.
template <typename T>
T sum(const Models& models, T ModelStats::*field) {
  T total{};
  for (const ModelStatus& model : models) total += model.stats ? *model.stats.*field : T{};
  return total;
}

std::string iso_time(time_t seconds) {
  tm parts{};
  std::string text(32, '\0');
  text.resize(strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&seconds, &parts)));
  return text;
}

Json input_modalities(const ModelInfo& info) {
  Json inputs = Json::array({"text"});
  if (info.takes_images) inputs.push_back("image");
  if (info.takes_audio) inputs.push_back("audio");
  return inputs;
}

/// With the fields of both OpenAI and Anthropic.
Json describe_model(const Call& call, const ModelStatus& model, std::string_view name) {
  Json json = Json::object({{"id", name},
                            {"object", "model"},
                            {"created", call.service.started_at},
                            {"owned_by", "treadle"},
                            {"type", "model"},
                            {"display_name", name},
                            {"created_at", iso_time(call.service.started_at)},
                            {"max_model_len", model.info->context_size},
                            {"input_modalities", input_modalities(*model.info)},
                            {"status", Json::object({{"value", model.stats ? "loaded" : "unloaded"}})}});
  json.set("output_modalities", Json::array()).push_back(model.info->speech_rate > 0 ? "audio" : "text");
  if (model.served->has_adapter(name)) json.set("parent", model.served->id());
  return json;
}

Json describe_memory(const Models& models) {
  return Json::object({{"active_bytes", sum(models, &ModelStats::active_bytes)},
                       {"cached_bytes", sum(models, &ModelStats::cached_bytes)},
                       {"peak_bytes", sum(models, &ModelStats::peak_bytes)},
                       {"memory_limit", sum(models, &ModelStats::memory_limit)},
                       {"cache_limit", sum(models, &ModelStats::cache_limit)}});
}

/// Unlike the totals of completed requests, these move with every step.
Json describe_engine(const Models& models) {
  return Json::object({{"prompt_tokens", sum(models, &ModelStats::prompt_tokens)},
                       {"cached_tokens", sum(models, &ModelStats::cached_tokens)},
                       {"generated_tokens", sum(models, &ModelStats::generated_tokens)},
                       {"draft_n", sum(models, &ModelStats::drafted_tokens)},
                       {"draft_n_accepted", sum(models, &ModelStats::accepted_drafts)}});
}

bool cache_enabled(const ServerSettings& settings) {
  return settings.load.cache_limit != size_t{0};
}

Json describe_cache(const Models& models, const ServerSettings& settings) {
  const auto since_reset = [&](uint64_t ModelStats::*field) {
    uint64_t total = 0;
    for (const ModelStatus& model : models)
      total += model.stats ? *model.stats.*field - model.at_cache_reset.*field : 0;
    return total;
  };
  const uint64_t matched = since_reset(&ModelStats::cached_tokens);
  const uint64_t computed = since_reset(&ModelStats::prompt_tokens);
  return Json::object(
      {{"enabled", cache_enabled(settings)},
       {"lookups_hit", since_reset(&ModelStats::cache_hits)},
       {"lookups_miss", since_reset(&ModelStats::cache_misses)},
       {"matched_tokens", matched},
       {"served_tokens", computed},
       {"token_hit_rate", ratio(static_cast<double>(matched), static_cast<double>(matched + computed))},
       {"evictions", since_reset(&ModelStats::evictions)},
       {"preemptions", since_reset(&ModelStats::preemptions)},
       {"resident_bytes", sum(models, &ModelStats::cached_bytes)},
       {"disk_hits", since_reset(&ModelStats::disk_hits)},
       {"disk_writes", since_reset(&ModelStats::disk_writes)},
       {"disk_bytes", sum(models, &ModelStats::disk_bytes)},
       {"memory", describe_memory(models)}});
}

/// The fields about a single model describe the first that is loaded.
Json describe_server(const Models& models, const ServerSettings& settings) {
  Json loaded = Json::array();
  for (const ModelStatus& model : models) {
    if (model.stats) loaded.push_back(model.served->id());
  }
  Json json = Json::object(
      {{"loaded_model", nullptr},
       {"loaded_models", loaded},
       {"loaded_context_size", nullptr},
       {"configured_context_limit", settings.max_kv_size > 0 ? Json(settings.max_kv_size) : Json()},
       {"effective_context_limit", nullptr},
       {"loaded_adapter", nullptr},
       {"loaded_tool_parser", nullptr},
       {"continuous_batching_enabled", true},
       {"apc_enabled", cache_enabled(settings)},
       {"running", sum(models, &ModelStats::running)},
       {"request_queue_depth", sum(models, &ModelStats::waiting)}});
  const auto first =
      std::ranges::find_if(models, [](const ModelStatus& model) { return model.stats.has_value(); });
  if (first == models.end()) return json;
  const int longest = first->stats->longest_sequence;
  json.set("loaded_model", first->served->id());
  if (!first->served->default_adapter.empty()) json.set("loaded_adapter", first->served->default_adapter);
  if (!first->info->tool_format.empty()) json.set("loaded_tool_parser", first->info->tool_format);
  json.set("loaded_context_size", first->info->context_size);
  json.set("effective_context_limit",
           settings.max_kv_size > 0 ? std::min(longest, settings.max_kv_size) : longest);
  return json;
}

bool wants_prometheus(const HttpRequest& request) {
  const std::string format = request.parameter("format");
  if (format == "prometheus" || format == "json") return format == "prometheus";
  if (!format.empty()) reject("format", "must be json or prometheus");
  // Some clients of JSON accept plain text too, but name it second.
  const std::string accept = ascii_lower(request.header("accept"));
  return std::min(accept.find("text/plain"), accept.find("application/openmetrics-text")) <
         accept.find("application/json");
}

}  // namespace

void list_models(const SharedCall& call) {
  Json data = Json::array();
  for (const ModelStatus& model : call->service.models.status()) {
    if (model.served->aliases.empty()) data.push_back(describe_model(*call, model, model.served->source));
    for (const std::string& alias : model.served->aliases)
      data.push_back(describe_model(*call, model, alias));
    for (const NamedAdapter& adapter : model.served->adapters)
      data.push_back(describe_model(*call, model, adapter.name));
  }
  call->respond(Json::object({{"object", "list"}, {"data", data}, {"has_more", false}}));
}

void show_model(const SharedCall& call) {
  const std::string name = call->path_after("/models/");
  const ModelStatus model = call->service.models.status()[call->service.models.find(name)];
  call->respond(describe_model(*call, model, model.served->name_for(name)));
}

void health(const SharedCall& call) {
  const Models models = call->service.models.status();
  double step_seconds = 0;
  for (const ModelStatus& model : models)
    step_seconds = std::max(step_seconds, model.stats ? model.stats->step_seconds : 0);
  std::string_view status = step_seconds > call->settings().step_timeout ? "stalled" : "ok";
  const auto faulty = std::ranges::find_if(models, [](const ModelStatus& one) { return !one.fault.empty(); });
  if (faulty != models.end()) status = "failed";
  if (call->service.http.is_draining()) status = "draining";
  // A load balancer has no key, and needs no more than the status.
  const bool has_key = call->service.access.has_key(call->request());
  Json json = has_key ? describe_server(models, call->settings()) : Json();
  if (has_key && faulty != models.end())
    json.set("fault", repair_utf8(fmt::format("{}: {}", faulty->served->id(), faulty->fault)));
  json.set("status", status);
  json.set("step_seconds", step_seconds);
  call->exchange->respond(json_response(json, status == "ok" ? 200 : 503));
}

void metrics(const SharedCall& call) {
  const Models models = call->service.models.status();
  if (wants_prometheus(call->request())) {
    return call->exchange->respond(
        {200, "text/plain; version=0.0.4; charset=utf-8", call->service.metrics.prometheus(models)});
  }
  Json json = call->service.metrics.json();
  Json& server = json.set("server", describe_server(models, call->settings()));
  server.set("memory", describe_memory(models));
  server.set("engine", describe_engine(models));
  server.set("apc", describe_cache(models, call->settings()));
  call->respond(json);
}

void cache_stats(const SharedCall& call) {
  call->respond(describe_cache(call->service.models.status(), call->settings()));
}

void reset_cache(const SharedCall& call) {
  call->service.models.clear_caches();
  call->respond(Json::object({{"status", "success"}}));
}

void reset_peak_memory(const SharedCall& call) {
  call->service.models.reset_peaks();
  call->respond(describe_memory(call->service.models.status()));
}

void unload(const SharedCall& call) {
  const std::optional<std::string> name = call->body()["model"].string();
  const size_t first = name ? call->service.models.find(*name) : 0;
  const size_t end = name ? first + 1 : call->settings().models.size();
  attempt_on(call->service.loader, call, [first, end](const SharedCall& same) {
    Json unloaded = Json::array();
    for (size_t index = first; index < end; ++index) {
      if (same->service.models.unload(index)) unloaded.push_back(same->settings().models[index].id());
    }
    same->respond(Json::object(
        {{"status", unloaded.as_array().empty() ? "no_model_loaded" : "success"}, {"unloaded", unloaded}}));
  });
}

}  // namespace treadle
