#include "cli/load_client.h"

#include <curl/curl.h>
#include <poll.h>

#include <algorithm>
#include <deque>
#include <map>

#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

constexpr long kStallSeconds = 600;
constexpr int kPollMilliseconds = 1000;
constexpr size_t kQuotedBytes = 300;

/// One request. Its answer is only stored and timed while it comes, to leave the cores to the server.
class Transfer {
 public:
  /// An empty body makes it a GET.
  Transfer(CURLM* multi, std::string url, curl_slist* headers, const std::string& body)
      : multi_(multi), url_(std::move(url)) {
    curl_easy_setopt(easy_, CURLOPT_URL, url_.c_str());
    curl_easy_setopt(easy_, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy_, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy_, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy_, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    curl_easy_setopt(easy_, CURLOPT_WRITEFUNCTION, &Transfer::receive);
    curl_easy_setopt(easy_, CURLOPT_WRITEDATA, this);
    if (!body.empty()) curl_easy_setopt(easy_, CURLOPT_COPYPOSTFIELDS, body.c_str());
    curl_multi_add_handle(multi_, easy_);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    curl_multi_remove_handle(multi_, easy_);
    curl_easy_cleanup(easy_);
  }

  const std::string& answer() const {
    long status = 0;
    curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200)
      fail(ErrorKind::unavailable, "{} answered {}: {}", url_, status, text_.substr(0, kQuotedBytes));
    return text_;
  }

  TimedStream stream(double sent_at) const {
    const std::string_view text = answer();
    TimedStream stream;
    auto piece = pieces_.begin();
    for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string_view::npos;
         start = end + 1) {
      const std::string_view line = text.substr(start, end - start);
      if (!line.starts_with("data:") || line.find('{') == std::string_view::npos) continue;
      while (piece->end <= end) ++piece;
      stream.ended = piece->time - sent_at;
      read_chunk(Json::parse(line.substr(line.find('{')), url_), stream);
    }
    if (stream.ended == 0) fail(ErrorKind::unavailable, "{} did not answer with a stream", url_);
    if (stream.arrivals.empty()) stream.arrivals.push_back(stream.ended);  // A token may have no text.
    if (stream.generated_tokens == 0) stream.generated_tokens = std::ssize(stream.arrivals);
    return stream;
  }

 private:
  struct Piece {
    size_t end;
    double time;
  };

  static size_t receive(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.pieces_.push_back({transfer.text_.append(data, size).size(), seconds_now()});
    return size;
  }

  void read_chunk(const Json& chunk, TimedStream& stream) const {
    if (!chunk["error"].is_null()) fail(ErrorKind::unavailable, "{} failed: {}", url_, chunk["error"].dump());
    const auto read_count = [](const Json& count, int64_t& target) {
      if (count.is_number()) target = count.as_integer();
    };
    const Json& usage = chunk["usage"];
    read_count(usage["prompt_tokens"], stream.prompt_tokens);
    read_count(usage["prompt_tokens_details"]["cached_tokens"], stream.cached_tokens);
    read_count(usage["completion_tokens"], stream.generated_tokens);
    if (!chunk["choices"].is_array() || chunk["choices"].as_array().empty()) return;
    const Json& choice = chunk["choices"].as_array()[0];
    const Json& delta = choice["delta"];
    const auto has_text = [](const Json* text) { return text->is_string() && !text->as_string().empty(); };
    if (std::ranges::any_of(
            std::initializer_list<const Json*>{&choice["text"], &delta["content"], &delta["reasoning"],
                                               &delta["reasoning_content"]},
            has_text))
      stream.arrivals.push_back(stream.ended);
  }

  CURLM* multi_;
  CURL* easy_ = curl_easy_init();
  std::string url_;
  std::string text_;
  std::vector<Piece> pieces_;
};

}  // namespace

struct LoadClient::State {
  void add_header(const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  }

  /// libcurl's simpler loop visits every transfer at each arrival, which would take a share of the cores.
  void finish_transfers() const {
    std::vector<pollfd> ready;
    int running = 0;
    do {
      for (const pollfd& socket : ready) {
        curl_multi_socket_action(
            multi.get(), socket.fd,
            (socket.revents & POLLOUT) != 0 ? CURL_CSELECT_OUT | CURL_CSELECT_IN : CURL_CSELECT_IN, &running);
      }
      curl_multi_socket_action(multi.get(), CURL_SOCKET_TIMEOUT, 0, &running);
      if (running > 0) ready = await_sockets();
    } while (running > 0);
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi.get(), &left)) {
      if (message->data.result != CURLE_OK)
        fail(ErrorKind::unavailable, "a request to {} failed: {}", base,
             curl_easy_strerror(message->data.result));
    }
  }

  std::vector<pollfd> await_sockets() const {
    std::vector<pollfd> watched;
    watched.reserve(sockets.size());
    for (const auto& [socket, events] : sockets) watched.push_back({socket, events});
    long milliseconds = -1;
    curl_multi_timeout(multi.get(), &milliseconds);
    poll(watched.data(), watched.size(),
         milliseconds < 0 ? kPollMilliseconds : static_cast<int>(milliseconds));
    std::erase_if(watched, [](const pollfd& socket) { return socket.revents == 0; });
    return watched;
  }

  static int watch(CURL* /*transfer*/, curl_socket_t socket, int what, void* self, void* /*unused*/) {
    auto& sockets = static_cast<State*>(self)->sockets;
    sockets[socket] = static_cast<short>(((what & CURL_POLL_IN) != 0 ? POLLIN : 0) |
                                         ((what & CURL_POLL_OUT) != 0 ? POLLOUT : 0));
    if (what == CURL_POLL_REMOVE) sockets.erase(socket);
    return 0;
  }

  std::string base;
  std::map<curl_socket_t, short> sockets;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{nullptr, curl_slist_free_all};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi{curl_multi_init(), curl_multi_cleanup};
};

LoadClient::LoadClient(std::string url, const std::string& api_key) : state_(std::make_unique<State>()) {
  curl_multi_setopt(state_->multi.get(), CURLMOPT_SOCKETFUNCTION, &State::watch);
  curl_multi_setopt(state_->multi.get(), CURLMOPT_SOCKETDATA, state_.get());
  while (url.ends_with('/')) url.pop_back();
  state_->base = url.ends_with("/v1") ? url : url + "/v1";
  state_->add_header("Content-Type: application/json");
  state_->add_header("Expect:");  // Saves the round trip that libcurl puts before a large body.
  if (!api_key.empty()) state_->add_header("Authorization: Bearer " + api_key);
}

LoadClient::~LoadClient() = default;

std::string LoadClient::first_model() {
  const std::string url = state_->base + "/models";
  Transfer transfer(state_->multi.get(), url, state_->headers.get(), "");
  state_->finish_transfers();
  const Json models = Json::parse(transfer.answer(), url)["data"];
  if (!models.is_array() || models.as_array().empty() || !models.as_array()[0]["id"].is_string())
    fail("{} lists no model; name one with --model", url);
  return models.as_array()[0]["id"].as_string();
}

std::vector<TimedStream> LoadClient::stream_all(std::string_view route, std::span<const std::string> bodies) {
  std::deque<Transfer> transfers;
  for (const std::string& body : bodies)
    transfers.emplace_back(state_->multi.get(), state_->base + std::string(route), state_->headers.get(),
                           body);
  const double sent_at = seconds_now();
  state_->finish_transfers();
  std::vector<TimedStream> streams;
  streams.reserve(transfers.size());
  for (const Transfer& transfer : transfers) streams.push_back(transfer.stream(sent_at));
  return streams;
}

}  // namespace treadle
