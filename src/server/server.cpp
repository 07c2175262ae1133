#include "server/server.h"

#include <random>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "server/api_error.h"
#include "server/media/attachments.h"
#include "server/routes.h"
#include "server/web_page.h"

namespace treadle {
namespace {

enum class Needs : uint8_t {
  nothing,  ///< Runs on the I/O thread, so it is answered under any load and must never wait.
  body,     ///< Runs on a worker.
  model,    ///< Runs on a worker once the model is loaded, and counts towards the queue.
};

struct Route {
  std::string_view method;
  std::string_view path;  ///< Also served under /v1. With a last "/" it takes all paths below it.
  Needs needs;
  void (*handler)(const SharedCall&);
  ErrorShape error_shape = ErrorShape::openai;
  bool is_public = false;  ///< Needs no API key.
};

constexpr Route kRoutes[] = {
    {"POST", "/chat/completions", Needs::model, chat_completions},
    {"POST", "/completions", Needs::model, completions},
    {"POST", "/responses", Needs::model, create_response},
    {"GET", "/responses/", Needs::nothing, show_response},
    {"DELETE", "/responses/", Needs::nothing, delete_response},
    {"POST", "/messages", Needs::model, create_message, ErrorShape::anthropic},
    {"POST", "/messages/count_tokens", Needs::model, count_message_tokens, ErrorShape::anthropic},
    {"POST", "/audio/speech", Needs::model, create_speech},
    {"GET", "/audio/voices", Needs::body, list_speech_voices},
    {"POST", "/apply-template", Needs::model, apply_template},
    {"POST", "/tokenize", Needs::model, tokenize},
    {"POST", "/detokenize", Needs::model, detokenize},
    {"GET", "/tokenizer_info", Needs::model, tokenizer_info},
    {"GET", "/models", Needs::nothing, list_models},
    {"GET", "/models/", Needs::nothing, show_model},
    {"GET", "/health", Needs::nothing, health, ErrorShape::openai, true},
    {"GET", "/metrics", Needs::nothing, metrics},
    {"GET", "/cache/stats", Needs::nothing, cache_stats},
    {"POST", "/cache/reset", Needs::body, reset_cache},
    {"POST", "/memory/reset-peak", Needs::body, reset_peak_memory},
    {"POST", "/unload", Needs::body, unload},
};

const Route& find_route(Exchange& exchange) {
  const HttpRequest& request = exchange.request();
  std::string_view path = request.path;
  if (path.starts_with("/v1/")) path.remove_prefix(3);
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  std::string allowed;
  for (const Route& route : kRoutes) {
    if (route.path.ends_with('/') ? !path.starts_with(route.path) : path != route.path) continue;
    if (request.method == route.method || (request.method == "HEAD" && route.method == "GET")) return route;
    allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", route.method);
  }
  if (allowed.empty())
    throw ApiError(404, fmt::format("there is no route {}", request.path), "", "unknown_url");
  exchange.add_header("Allow", allowed);
  throw ApiError(405, fmt::format("{} takes {}, not {}", request.path, allowed, request.method));
}

void answer_preflight(Exchange& exchange) {
  const std::string_view wanted = exchange.request().header("access-control-request-headers");
  if (!wanted.empty()) exchange.add_header("Access-Control-Allow-Headers", std::string(wanted));
  exchange.add_header("Access-Control-Allow-Methods", "GET, POST, DELETE");
  exchange.add_header("Access-Control-Max-Age", "600");
  exchange.respond({204});
}

void read_body(Call& call) {
  const std::string& body = call.request().body;
  if (call.settings().log_level == LogLevel::debug)
    log_line("debug", fmt::format("request {}: {}", call.id, body));
  call.json = body.empty() ? Json::object() : Json::parse(body, "the request's body");
  if (!call.json.is_object())
    throw ApiError(400,
                   fmt::format("the request's body must be a JSON object, not {}", call.json.type_name()));
}

/// Only ever a name from the command line, so that a request cannot make the server open a file.
std::string choose_adapter(const Call& call, const ServedModel& served, const std::string& model) {
  const std::optional<std::string> asked = call.body()["adapter"].string();
  if (!asked) return served.has_adapter(model) ? model : served.default_adapter;
  if (served.has_adapter(model) && *asked != model)
    reject("adapter", "differs from '{}', which model names", model);
  if (!asked->empty() && !served.has_adapter(*asked))
    reject("adapter", "must name an adapter of this model, as /v1/models lists them");
  return *asked;
}

void run_with_model(const SharedCall& call, const Route& route) {
  Service& service = call->service;
  const std::string name = call->body()["model"].string().value_or(call->request().parameter("model"));
  const size_t index = service.models.find(name);
  call->model_name = service.settings.models[index].name_for(name);
  call->adapter = choose_adapter(*call, service.settings.models[index], name);
  const bool downloads = !service.settings.media.hosts.empty() && mentions_web_media(call->json);
  TaskPool& pool = downloads ? service.downloaders : service.workers;
  call->model = service.models.try_lease(index);
  if (call->model) return downloads ? attempt_on(pool, call, route.handler) : route.handler(call);
  attempt_on(service.loader, call, [index, &route, &pool](const SharedCall& waiting) {
    waiting->model = waiting->service.models.load(index);
    attempt_on(pool, waiting, route.handler);
  });
}

/// Takes each request from the I/O thread to its route.
class Dispatcher {
 public:
  explicit Dispatcher(Service& service) : service_(service) {}

  void dispatch(const std::shared_ptr<Exchange>& exchange) {
    const auto call = std::make_shared<Call>(
        Call{exchange, service_, fmt::format("{:016x}{:08x}", random_(), random_() >> 32)});
    exchange->add_header("X-Request-Id", call->id);
    attempt(call, [this](const SharedCall& same) { route(same); });
  }

 private:
  void route(const SharedCall& call) {
    Exchange& exchange = *call->exchange;
    const HttpRequest& request = call->request();
    log_at_end(*call);
    service_.access.check_source(request);
    if (const std::string_view origin = request.header("origin"); !origin.empty()) {
      exchange.add_header("Access-Control-Allow-Origin", std::string(origin));
      exchange.add_header("Access-Control-Expose-Headers", "Retry-After, X-Finish-Reason, X-Request-Id");
      exchange.add_header("Vary", "Origin");
    }
    if (request.method == "OPTIONS") return answer_preflight(exchange);
    if (serve_web_page(exchange)) return;

    const Route& route = find_route(exchange);
    call->error_shape = route.error_shape;
    if (route.error_shape == ErrorShape::anthropic) exchange.add_header("Request-Id", call->id);
    if (!route.is_public && !service_.access.has_key(request)) {
      throw ApiError(401,
                     "the API key is missing or wrong; send it as 'Authorization: Bearer' or 'x-api-key'", "",
                     "invalid_api_key");
    }
    if (route.needs == Needs::nothing) return route.handler(call);
    if (route.needs == Needs::model) join_queue(exchange);
    attempt_on(service_.workers, call, [&route](const SharedCall& same) {
      read_body(*same);
      route.needs == Needs::model ? run_with_model(same, route) : route.handler(same);
    });
  }

  void join_queue(Exchange& exchange) {
    if (queued_ >= service_.settings.max_queue) {
      throw ApiError(
          429, fmt::format("the queue is full, with {} requests (--max-queue); try again soon", queued_), "",
          "queue_full");
    }
    ++queued_;
    exchange.on_end([this](int) { --queued_; });
  }

  /// Monitors ask all day, so a GET that succeeds is logged only for debugging.
  void log_at_end(const Call& call) const {
    const LogLevel level = service_.settings.log_level;
    if (level > LogLevel::info) return;
    call.exchange->on_end([level, id = call.id, &request = call.request()](int status) {
      if (level == LogLevel::info && request.method != "POST" && status < 400) return;
      log_line("info", fmt::format("request {}: {} {} {} in {:.3f} s", id, request.method, request.path,
                                   status, seconds_now() - request.arrived_at));
    });
  }

  Service& service_;
  std::mt19937_64 random_{uint64_t{std::random_device()()} << 32 | std::random_device()()};
  int queued_ = 0;
};

}  // namespace

void serve(const ServerSettings& settings, const std::function<void(const std::string& url)>& on_ready) {
  HttpServer http(settings.host, settings.port, settings.http);  // A busy port shows before a long load.
  if (!http.is_loopback() && settings.access.api_keys.empty())
    warn("anyone who can reach {} may use this server; consider --api-key", http.url());
  Service service{settings, http, {settings.access, http.is_loopback()}, {settings.models, settings.load}};
  if (settings.sampling.diffusion != Diffusion{} && !service.models.any_denoises())
    fail("the diffusion flags have no use, as none of the models is a diffusion model");
  if (!settings.voices_folder.empty() && !service.models.any_speaks())
    warn("--voices-dir has no effect: none of the models speaks");
  Dispatcher dispatcher(service);
  http.run([&](const std::shared_ptr<Exchange>& exchange) { dispatcher.dispatch(exchange); },
           [&] { on_ready(http.url()); });
}

}  // namespace treadle
