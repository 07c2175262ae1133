#pragma once

#include "server/access.h"
#include "server/api_error.h"
#include "server/fields.h"
#include "server/metrics.h"
#include "server/model_pool.h"
#include "server/responses/store.h"
#include "server/task_pool.h"

namespace treadle {

/// What all requests share.
struct Service {
  static constexpr int kWorkers = 4;
  static constexpr int kDownloaders = 16;
  static constexpr int kEncoders = 4;

  const ServerSettings& settings;
  const HttpServer& http;
  Access access;
  ModelPool models;
  Metrics metrics;
  ResponseStore responses{static_cast<size_t>(settings.stored_responses), settings.stored_response_bytes};
  int64_t started_at = static_cast<int64_t>(unix_time());
  TaskPool workers{kWorkers};  ///< Parse, render, tokenise and build large answers.
  /// Stand in for the workers where a request has media to fetch, so that a slow host holds up no other kind.
  TaskPool downloaders{settings.media.hosts.empty() ? 0 : kDownloaders};
  TaskPool encoders{models.any_speaks() ? kEncoders : 0};  ///< Resample and compress speech.
  TaskPool loader{1};  ///< Loads and unloads models, in the order in which they were asked for.
};

/// A request on its way through a route.
struct Call {
  std::shared_ptr<Exchange> exchange;  ///< First, so that it goes last: it is what keeps the service alive.
  Service& service;
  std::string id;    ///< 24 random hex digits.
  Json json;         ///< The body, on routes that read one.
  ModelLease model;  ///< On routes that use one.
  std::string model_name;
  std::string adapter;  ///< Empty for the base model.
  ErrorShape error_shape = ErrorShape::openai;

  const HttpRequest& request() const { return exchange->request(); }
  const ServerSettings& settings() const { return service.settings; }
  Field body() const { return Field(json); }
  /// Cached prefixes and stored responses are shared only within a tenant.
  std::string_view tenant() const;
  /// The name in a path such as /v1/models/NAME.
  std::string path_after(std::string_view parent) const;
  void respond(const Json& answer) const { exchange->respond(json_response(answer)); }
};

using SharedCall = std::shared_ptr<Call>;

/// Runs a step of a call, unless the client has gone. If it throws, that is the answer.
void attempt(const SharedCall& call, const std::function<void(const SharedCall&)>& step);
/// The same on one of a pool's threads.
void attempt_on(TaskPool& pool, SharedCall call, std::function<void(const SharedCall&)> step);

}  // namespace treadle
