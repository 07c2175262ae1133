#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.h"

namespace treadle {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;  ///< Percent-decoded, and without the query.
  std::string query;
  HttpHeaders headers;  ///< Their names are in lower case.
  std::string body;
  double arrived_at = 0;

  /// Empty if it is absent.
  std::string_view header(std::string_view name) const;
  std::string parameter(std::string_view name) const;
};

struct HttpResponse {
  int status = 200;
  std::string content_type;
  std::string body;
  HttpHeaders headers;
};

HttpResponse json_response(const Json& body, int status = 200);

std::string percent_decode(std::string_view text);
std::string ascii_lower(std::string_view text);

/// One request and its answer. Once it is over, because the answer is complete or the client has gone,
/// whatever is sent is dropped. Functions are for the I/O thread unless they say otherwise.
class Exchange {
 public:
  /// The status that `on_end` reports for a client that left early.
  static constexpr int kClientGone = 499;

  virtual ~Exchange() = default;

  /// Hands a task to the I/O thread from another, and waits if that has fallen far behind.
  virtual void post(std::function<void()> task) = 0;

  /// These three are for any thread.
  virtual const HttpRequest& request() const = 0;
  virtual bool over() const = 0;
  virtual void respond(HttpResponse response) = 0;

  /// Adds a header to whichever answer follows.
  virtual void add_header(std::string name, std::string value) = 0;
  virtual void begin_stream(std::string content_type) = 0;
  virtual void write(std::string_view bytes) = 0;
  virtual void end_stream(const HttpHeaders& trailers) = 0;
  /// Closes the connection without the stream's last chunk, so that the client cannot take it for whole.
  virtual void break_stream(int status) = 0;

  /// Is told the time about ten times a second until the exchange is over.
  virtual void on_tick(std::function<void(double now)> handler) = 0;
  /// Adds a handler. If the exchange is over already, it runs at once.
  virtual void on_end(std::function<void(int status)> handler) = 0;
};

struct HttpLimits {
  size_t body_bytes = 64'000'000;
  size_t unread_bytes = 16'000'000;  ///< A stream whose client falls so far behind is cut off.
  double header_seconds = 10;
  double stall_seconds = 60;  ///< For a body that stops arriving, or an answer that is not being read.
  double drain_delay = 0;     ///< How long the port stays open after a signal, for a load balancer to notice.
};

/// HTTP/1.1 on one thread, which never waits for anything but the network.
class HttpServer {
 public:
  using Handler = std::function<void(const std::shared_ptr<Exchange>&)>;
  struct State;

  /// Takes the address at once. Port 0 stands for any free one.
  HttpServer(const std::string& host, int port, const HttpLimits& limits);
  ~HttpServer();

  std::string url() const;
  bool is_loopback() const;
  /// Whether a signal has come. For the I/O thread.
  bool is_draining() const;

  /// Serves until the drain delay after SIGTERM or SIGINT has passed, and then until no exchange is left; a
  /// second signal ends them all.
  /// `on_ready` runs once those signals are being caught.
  void run(Handler handler, const std::function<void()>& on_ready);

 private:
  std::unique_ptr<State> state_;
};

}  // namespace treadle
