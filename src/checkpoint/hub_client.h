#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/hub_settings.h"
#include "core/json.h"

namespace treadle {

/// Takes a response's body, possibly over several connections.
class BodySink {
 public:
  virtual ~BodySink() = default;

  /// The bytes held, after which a new connection carries on.
  virtual uint64_t size() const = 0;
  /// Called when the server sends the body from its start.
  virtual void clear() = 0;
  virtual void append(std::string_view bytes) = 0;
};

/// GET requests to the hub, with redirects, retries and resumption. Only the endpoint sees the token.
class HubClient {
 public:
  explicit HubClient(const HubSettings& settings);

  /// Paths are relative to the endpoint. An array that comes in pages is returned whole.
  Json get_json(const std::string& path);
  void get(const std::string& path, BodySink& sink);

  /// Percent-encodes one segment of a path.
  std::string escape(std::string_view segment) const;

 private:
  struct Outcome;

  void fetch(const std::string& url, BodySink& sink);
  Outcome attempt(const std::string& url, BodySink& sink);
  [[noreturn]] void report(const Outcome& outcome) const;
  /// A header of the last response; empty when it is absent.
  std::string header(const char* name) const;

  const HubSettings& settings_;
  std::string token_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool has_answered_ = false;
};

}  // namespace treadle
