// The only file that includes Boost, which is slow to compile.
#define BOOST_ASIO_NO_DEPRECATED

#include <array>
#include <atomic>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <optional>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "server/api_error.h"
#include "server/http.h"
#include "server/inbox.h"

namespace treadle {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kHeaderBytes = 64'000;
constexpr std::chrono::milliseconds kTick{100};
// Longer than clients keep a connection in their pools, so that they are the ones to close it.
constexpr double kIdleSeconds = 120;
constexpr double kLingerSeconds = 5;

class Connection;

}  // namespace

struct HttpServer::State {
  void accept();
  void keep_ticking();
  void await_signal();
  void close_port();

  HttpLimits limits;
  Handler handler;
  asio::io_context io{1};
  Inbox inbox;
  tcp::acceptor acceptor{io};
  asio::steady_timer accept_pause{io};
  asio::steady_timer ticker{io};
  asio::steady_timer drain_delay{io};
  asio::signal_set signals{io};
  std::set<std::shared_ptr<Connection>> connections;
  bool ticking = false;
  bool draining = false;
};

namespace {

class ConnectionExchange final : public Exchange, public std::enable_shared_from_this<ConnectionExchange> {
 public:
  ConnectionExchange(Connection& connection, HttpServer::State& server, HttpRequest request)
      : connection_(&connection),
        inbox_(server.inbox),
        work_(server.io.get_executor()),
        request_(std::move(request)) {}

  const HttpRequest& request() const override { return request_; }
  bool over() const override { return over_; }
  void post(std::function<void()> task) override;
  void respond(HttpResponse response) override;

  void add_header(std::string name, std::string value) override {
    headers_.emplace_back(std::move(name), std::move(value));
  }
  void begin_stream(std::string content_type) override;
  void write(std::string_view bytes) override;
  void end_stream(const HttpHeaders& trailers) override;
  void break_stream(int status) override;

  void on_tick(std::function<void(double)> handler) override {
    if (!over_) on_tick_ = std::move(handler);
  }
  void on_end(std::function<void(int)> handler) override {
    over_ ? handler(status_) : void(on_end_.emplace_back(std::move(handler)));
  }

  void tick(double now) const {
    if (const auto handler = on_tick_) handler(now);  // A copy, since it may end the exchange.
  }

  void end(int status) {
    status_ = status;
    over_ = true;
    on_tick_ = nullptr;
    for (const auto& handler : std::exchange(on_end_, {})) handler(status);
  }

 private:
  Connection* connection_;  // Valid until the exchange is over.
  Inbox& inbox_;
  // The server runs for as long as any thread holds an exchange, and so might post to it.
  asio::executor_work_guard<asio::io_context::executor_type> work_;
  HttpRequest request_;
  HttpHeaders headers_;
  std::atomic<bool> over_ = false;
  int status_ = 0;
  std::function<void(double)> on_tick_;
  std::vector<std::function<void(int)>> on_end_;
};

/// Reads all the time, also while it answers, which is how it learns at once that a client has gone.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(HttpServer::State& server, tcp::socket socket) : server_(server), socket_(std::move(socket)) {
    enter(Phase::header);
  }

  void read() {
    if (reading_ || phase_ == Phase::closed || input_.size() > kHeaderBytes) return;
    reading_ = true;
    socket_.async_read_some(asio::buffer(received_),
                            [self = shared_from_this()](error_code error, size_t size) {
                              self->reading_ = false;
                              if (error) return self->close();
                              if (!self->refused_) self->input_.append(self->received_.data(), size);
                              self->parse();
                            });
  }

  void tick(double now) {
    const HttpLimits& limits = server_.limits;
    const double waited = now - since_;
    if (!sending_.empty() && now - sent_at_ > limits.stall_seconds) return close();
    if (phase_ == Phase::idle && waited > kIdleSeconds) return close();
    if (phase_ == Phase::lingering && waited > kLingerSeconds) return close();
    if (phase_ == Phase::header && waited > limits.header_seconds) {
      refuse({408, fmt::format("the request's headers took more than {:g} s (--header-timeout)",
                               limits.header_seconds)});
    } else if (phase_ == Phase::body && waited > limits.stall_seconds) {
      refuse({408,
              fmt::format("the request's body stopped for {:g} s (--stall-timeout)", limits.stall_seconds)});
    } else if (const auto exchange = exchange_) {
      exchange->tick(now);
    }
  }

  /// Whether a whole request has arrived, or its body is on the way.
  bool busy() const { return phase_ == Phase::body || phase_ == Phase::answering; }

  void close() {
    if (std::exchange(phase_, Phase::closed) == Phase::closed) return;
    const auto self = shared_from_this();
    error_code ignored;
    socket_.close(ignored);
    server_.connections.erase(self);
    if (const auto exchange = std::exchange(exchange_, {})) exchange->end(Exchange::kClientGone);
  }

  void send_response(const HttpResponse& response) {
    add_head(response, fmt::format("Content-Length: {}\r\n", response.body.size()));
    if (!head_only_) outbox_ += response.body;
    finish(response.status);
  }

  void begin_stream(const HttpResponse& head) {
    keep_alive_ &= chunked_;
    add_head(head, chunked_ ? "Transfer-Encoding: chunked\r\n" : "");
    flush();
  }

  void write(std::string_view bytes) {
    if (outbox_.size() + sending_.size() - sent_ > server_.limits.unread_bytes) {
      warn("a stream was cut off: its client is more than {} behind (--max-unread)",
           format_bytes(server_.limits.unread_bytes));
      return close();
    }
    outbox_ += chunked_ ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : bytes;
    flush();
  }

  void end_stream(const HttpHeaders& trailers) {
    if (chunked_) {
      outbox_ += "0\r\n";
      add_last_fields(trailers);
    }
    finish(200);
  }

  void break_stream(int status) {
    keep_alive_ = false;
    finish(status);
  }

 private:
  enum class Phase : uint8_t { idle, header, body, answering, lingering, closed };

  void enter(Phase phase) {
    phase_ = phase;
    since_ = seconds_now();
  }

  void parse() {
    if (phase_ == Phase::idle && !input_.empty()) enter(Phase::header);
    while (!input_.empty() && (phase_ == Phase::header || phase_ == Phase::body)) {
      if (!parser_) {
        parser_.emplace();
        parser_->header_limit(kHeaderBytes);
        parser_->body_limit(server_.limits.body_bytes);
      }
      error_code error;
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (error == http::error::need_more && input_.size() <= kHeaderBytes) break;
      if (error) {
        refuse(explain(error));
      } else if (parser_->is_done()) {
        dispatch();
      } else if (parser_->is_header_done()) {
        await_body();
      }
    }
    read();
  }

  ApiError explain(error_code error) const {
    if (error == http::error::body_limit) {
      return {413,
              fmt::format("the request's body is larger than {} bytes (--max-body-size)",
                          server_.limits.body_bytes),
              "", "request_too_large"};
    }
    if (error == http::error::header_limit || error == http::error::need_more)
      return {431, fmt::format("the request's headers are larger than {} bytes", kHeaderBytes)};
    return {400, "the request is not valid HTTP: " + error.message()};
  }

  void await_body() {
    if (phase_ == Phase::header &&
        boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      outbox_ += "HTTP/1.1 100 Continue\r\n\r\n";
      flush();
    }
    enter(Phase::body);
  }

  void dispatch() {
    keep_alive_ = parser_->keep_alive();
    auto message = parser_->release();
    parser_.reset();
    chunked_ = message.version() >= 11;
    head_only_ = message.method() == http::verb::head;
    enter(Phase::answering);

    const std::string_view target = message.target();
    const size_t path_end = std::min(target.find('?'), target.size());
    HttpRequest request{.method = message.method_string(),
                        .path = percent_decode(target.substr(0, path_end)),
                        .query = std::string(target.substr(std::min(path_end + 1, target.size()))),
                        .body = std::move(message.body()),
                        .arrived_at = since_};
    for (const auto& field : message)
      request.headers.emplace_back(ascii_lower(field.name_string()), field.value());
    exchange_ = std::make_shared<ConnectionExchange>(*this, server_, std::move(request));
    server_.handler(exchange_);
  }

  /// Answers a request that was not read to its end, after which the connection is of no more use.
  void refuse(const ApiError& error) {
    refused_ = true;
    keep_alive_ = head_only_ = false;
    parser_.reset();
    input_.clear();
    enter(Phase::answering);
    send_response(error.response());
  }

  void add_head(const HttpResponse& response, std::string_view framing) {
    keep_alive_ &= !server_.draining;
    const bool has_body = response.status != 204 && response.status != 304;
    const std::string_view reason = http::obsolete_reason(http::int_to_status(response.status));
    outbox_ += fmt::format("HTTP/1.1 {} {}\r\nConnection: {}\r\n{}", response.status, reason,
                           keep_alive_ ? "keep-alive" : "close", has_body ? framing : "");
    if (!response.content_type.empty()) outbox_ += fmt::format("Content-Type: {}\r\n", response.content_type);
    add_last_fields(response.headers);
  }

  void add_last_fields(const HttpHeaders& fields) {
    for (const auto& [name, value] : fields) outbox_ += fmt::format("{}: {}\r\n", name, value);
    outbox_ += "\r\n";
  }

  void finish(int status) {
    if (const auto exchange = std::exchange(exchange_, {})) exchange->end(status);
    flush();
  }

  void flush() {
    if (!sending_.empty()) return;
    sending_ = std::exchange(outbox_, {});
    if (!sending_.empty()) return send();
    if (phase_ == Phase::answering && !exchange_) after_answer();
  }

  void send() {
    sent_at_ = seconds_now();
    socket_.async_write_some(asio::buffer(sending_) + sent_,
                             [self = shared_from_this()](error_code error, size_t size) {
                               error ? self->close() : self->on_sent(size);
                             });
  }

  void on_sent(size_t size) {
    sent_ += size;
    if (sent_ < sending_.size()) return send();
    sent_ = 0;
    sending_.clear();
    flush();
  }

  void after_answer() {
    if (refused_) {
      // Closing with unread input would reset the connection, and the client might never see why.
      error_code ignored;
      socket_.shutdown(tcp::socket::shutdown_send, ignored);
      return enter(Phase::lingering);
    }
    if (!keep_alive_ || !server_.acceptor.is_open()) return close();
    enter(Phase::idle);
    parse();
  }

  HttpServer::State& server_;
  tcp::socket socket_;
  Phase phase_ = Phase::header;
  double since_ = 0;

  std::array<char, 4096> received_{};
  std::string input_;
  std::optional<http::request_parser<http::string_body>> parser_;
  bool reading_ = false;
  bool refused_ = false;

  std::shared_ptr<ConnectionExchange> exchange_;
  bool keep_alive_ = false;
  bool chunked_ = false;
  bool head_only_ = false;

  std::string sending_;  // With the socket, which has taken the first `sent_` bytes.
  std::string outbox_;   // What follows it.
  size_t sent_ = 0;
  double sent_at_ = 0;
};

void ConnectionExchange::post(std::function<void()> task) {
  if (!inbox_.add(std::move(task))) return;
  asio::post(work_.get_executor(), [&inbox = inbox_] {
    for (const auto& next : inbox.take()) next();
  });
}

void ConnectionExchange::respond(HttpResponse response) {
  asio::dispatch(work_.get_executor(), [self = shared_from_this(), answer = std::move(response)]() mutable {
    if (self->over_) return;
    answer.headers.insert(answer.headers.end(), self->headers_.begin(), self->headers_.end());
    self->connection_->send_response(answer);
  });
}

void ConnectionExchange::begin_stream(std::string content_type) {
  add_header("Cache-Control", "no-cache");
  add_header("X-Accel-Buffering", "no");  // Asks a reverse proxy to pass each piece on at once.
  if (!over_) connection_->begin_stream({200, std::move(content_type), "", headers_});
}

void ConnectionExchange::write(std::string_view bytes) {
  if (!over_ && !bytes.empty()) connection_->write(bytes);
}

void ConnectionExchange::end_stream(const HttpHeaders& trailers) {
  if (!over_) connection_->end_stream(trailers);
}

void ConnectionExchange::break_stream(int status) {
  if (!over_) connection_->break_stream(status);
}

}  // namespace

void HttpServer::State::accept() {
  acceptor.async_accept([this](error_code error, tcp::socket socket) {
    if (!acceptor.is_open()) return;
    if (error) {
      // Most likely there are no file descriptors left. The client waits in the backlog for one.
      accept_pause.expires_after(kTick);
      accept_pause.async_wait([this](error_code) { accept(); });
      return;
    }
    accept();
    socket.set_option(tcp::no_delay(true), error);
    (*connections.insert(std::make_shared<Connection>(*this, std::move(socket))).first)->read();
    keep_ticking();
  });
}

/// One coarse clock serves every time limit, so that sending a token never has to set a timer.
void HttpServer::State::keep_ticking() {
  if (connections.empty() && !acceptor.is_open()) signals.cancel();
  if (connections.empty() || std::exchange(ticking, true)) return;
  ticker.expires_after(kTick);
  ticker.async_wait([this](error_code) {
    ticking = false;
    const double now = seconds_now();
    for (const auto& connection : std::vector(connections.begin(), connections.end())) connection->tick(now);
    keep_ticking();
  });
}

void HttpServer::State::await_signal() {
  signals.async_wait([this](error_code error, int) {
    if (error) return;
    if (std::exchange(draining, true)) {
      drain_delay.cancel();
      acceptor.close(error);
      while (!connections.empty()) (*connections.begin())->close();
      return;
    }
    await_signal();
    if (limits.drain_delay == 0) return close_port();
    log_line("info", fmt::format("draining: the port closes in {:g} s (--drain-delay)", limits.drain_delay));
    drain_delay.expires_after(std::chrono::milliseconds(static_cast<int64_t>(1000 * limits.drain_delay)));
    drain_delay.async_wait([this](error_code cancelled) {
      if (!cancelled) close_port();
    });
  });
}

void HttpServer::State::close_port() {
  error_code ignored;
  acceptor.close(ignored);
  for (const auto& connection : std::vector(connections.begin(), connections.end())) {
    if (!connection->busy()) connection->close();
  }
  if (connections.empty()) return signals.cancel();
  log_line("info", fmt::format("finishing {} requests; signal again to end them now", connections.size()));
}

HttpServer::HttpServer(const std::string& host, int port, const HttpLimits& limits)
    : state_(std::make_unique<State>()) {
  state_->limits = limits;
  try {
    const tcp::endpoint address =
        *tcp::resolver(state_->io).resolve(host, std::to_string(port), tcp::resolver::passive).begin();
    state_->acceptor = tcp::acceptor(state_->io, address);
  } catch (const boost::system::system_error& error) {
    fail(ErrorKind::unavailable, "cannot listen on {} port {}: {}; choose another --host or --port", host,
         port, error.code().message());
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const tcp::endpoint local = state_->acceptor.local_endpoint();
  const std::string address = local.address().to_string();
  return fmt::format("http://{}:{}", local.address().is_v6() ? "[" + address + "]" : address, local.port());
}

bool HttpServer::is_loopback() const {
  return state_->acceptor.local_endpoint().address().is_loopback();
}

bool HttpServer::is_draining() const {
  return state_->draining;
}

void HttpServer::run(Handler handler, const std::function<void()>& on_ready) {
  state_->handler = std::move(handler);
  state_->signals.add(SIGTERM);
  state_->signals.add(SIGINT);
  state_->await_signal();
  state_->accept();
  on_ready();
  while (!state_->io.stopped()) {
    try {
      state_->io.run();
    } catch (...) {
      log_line("error", current_error().what());  // One connection's failure must not end the others.
    }
  }
}

}  // namespace treadle
