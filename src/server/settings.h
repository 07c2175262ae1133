#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "server/http.h"
#include "treadle/options.h"
#include "treadle/request.h"

namespace treadle {

constexpr int kMostTopLogprobs = 20;

struct ServedModel {
  std::string source;  ///< A folder or a Hugging Face id.
  std::vector<std::string> aliases;
  std::vector<NamedAdapter> adapters;
  std::string default_adapter;  ///< For requests that name none; empty for the base model.

  bool has_adapter(std::string_view name) const {
    return std::ranges::count(adapters, name, &NamedAdapter::name) > 0;
  }

  /// The name that replies and figures carry.
  const std::string& id() const { return aliases.empty() ? source : aliases[0]; }
  /// The alias or the adapter that was asked for, or else the id.
  const std::string& name_for(std::string_view asked) const {
    for (const std::string& alias : aliases) {
      if (alias == asked) return alias;
    }
    const auto adapter = std::ranges::find(adapters, asked, &NamedAdapter::name);
    return adapter == adapters.end() ? id() : adapter->name;
  }
};

struct AccessSettings {
  std::vector<std::string> api_keys;
  std::vector<std::string> origins;  ///< Allowed besides local ones; "*" stands for all.
  std::vector<std::string> hosts;    ///< Likewise.
};

/// Where a request's media may come from, besides its body.
struct MediaSources {
  std::string folder;
  std::vector<std::string> hosts;
  double timeout = 30;  ///< For all downloads of one request.
};

enum class LogLevel : uint8_t { debug, info, warning };

struct ServerSettings {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::vector<ServedModel> models;
  LoadOptions load;

  /// For what a request leaves out.
  Sampling sampling;
  int max_tokens = -1;
  Json template_variables = Json::object();
  Reasoning reasoning;

  AccessSettings access;
  MediaSources media;
  std::string voices_folder;
  HttpLimits http;
  int top_logprobs = kMostTopLogprobs;
  int max_kv_size = 0;   ///< If set, the most that a prompt and its `max_tokens` may come to.
  int max_queue = 4096;  ///< Requests for a model that may be under way at once.
  int stored_responses = 1000;
  size_t stored_response_bytes = 128'000'000;
  double token_timeout = 600;
  double step_timeout = 120;  ///< A step that takes longer makes the server unhealthy.
  double keep_alive_interval = 5;
  LogLevel log_level = LogLevel::info;
};

}  // namespace treadle
