#include "checkpoint/hub_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <thread>

#include "core/error.h"
#include "core/file.h"

namespace treadle {
namespace {

constexpr int kAttemptsWithoutProgress = 5;
constexpr int kMostPages = 1000;
constexpr long kMostRedirects = 10;
constexpr long kLongestConnectSeconds = 30;
constexpr long kBufferBytes = 1 << 18;
constexpr curl_off_t kLongestRetryAfterSeconds = 60;
constexpr size_t kLargestJsonBytes = 64 << 20;

class JsonSink final : public BodySink {
 public:
  uint64_t size() const override { return text_.size(); }
  void clear() override { text_.clear(); }
  void append(std::string_view bytes) override {
    if (text_.size() > kLargestJsonBytes) fail(ErrorKind::unavailable, "the hub's listing does not end");
    text_ += bytes;
  }
  Json parse(std::string_view url) const { return Json::parse(text_, url); }

 private:
  std::string text_;
};

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

bool carries_content(long status) {
  return status == 200 || status == 206;
}

/// One connection's way from libcurl to a sink. Exceptions must not pass through C, so they wait here.
struct Transfer {
  CURL* curl;
  BodySink& sink;
  bool started = false;
  std::exception_ptr exception;

  static size_t receive(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    const long status = status_of(transfer.curl);
    if (!carries_content(status)) return count;
    try {
      if (!transfer.started && status == 200) transfer.sink.clear();
      transfer.started = true;
      transfer.sink.append({bytes, count});
      return count;
    } catch (...) {
      transfer.exception = std::current_exception();
      return 0;
    }
  }
};

std::string read_token(const HubSettings& settings) {
  std::string token = settings.token;
  if (token.empty() && path_exists(settings.token_file)) token = read_text_file(settings.token_file);
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

/// The target of `<url>; rel="next"` in a Link header.
std::string next_page(std::string_view links) {
  links = links.substr(0, links.find("rel=\"next\"") + 1);
  const size_t open = links.rfind('<');
  const size_t close = links.rfind('>');
  return open < close && close != std::string_view::npos
             ? std::string(links.substr(open + 1, close - open - 1))
             : "";
}

bool is_certificate_fault(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

}  // namespace

struct HubClient::Outcome {
  CURLcode code;
  long status;
  std::string detail;

  bool succeeded() const { return code == CURLE_OK && carries_content(status); }
  bool may_pass() const {
    if (code != CURLE_OK) return !is_certificate_fault(code) && code != CURLE_TOO_MANY_REDIRECTS;
    return status == 408 || status == 429 || status >= 500;
  }
};

HubClient::HubClient(const HubSettings& settings)
    : settings_(settings), token_(read_token(settings)), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (curl == nullptr) fail(ErrorKind::unavailable, "libcurl does not start");
  const long stall_seconds = settings.stall_seconds;
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "treadle");
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMostRedirects);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(stall_seconds, kLongestConnectSeconds));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::receive);
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
}

Json HubClient::get_json(const std::string& path) {
  Json items = Json::array();
  std::string url = settings_.endpoint + path;
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMostPages) fail(ErrorKind::unavailable, "the hub's listing has over {} pages", kMostPages);
    JsonSink sink;
    fetch(url, sink);
    Json page = sink.parse(url);
    if (!page.is_array()) return page;
    for (Json& item : page.as_array()) items.push_back(std::move(item));
    url = next_page(header("Link"));
  }
  return items;
}

void HubClient::get(const std::string& path, BodySink& sink) {
  fetch(settings_.endpoint + path, sink);
}

std::string HubClient::escape(std::string_view segment) const {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(curl_.get(), segment.data(), static_cast<int>(segment.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

void HubClient::fetch(const std::string& url, BodySink& sink) {
  uint64_t furthest = sink.size();
  for (int failures = 1;; ++failures) {
    const Outcome outcome = attempt(url, sink);
    if (outcome.succeeded()) return;
    if (sink.size() > furthest) {
      furthest = sink.size();
      failures = 1;
    }
    // Someone with no network at all should hear so at once.
    if (!has_answered_ || !outcome.may_pass() || failures == kAttemptsWithoutProgress) report(outcome);
    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &retry_after);
    std::this_thread::sleep_for(std::max<std::chrono::milliseconds>(
        std::chrono::milliseconds(settings_.retry_pause_ms << (failures - 1)),
        std::chrono::seconds(std::min(retry_after, kLongestRetryAfterSeconds))));
  }
}

HubClient::Outcome HubClient::attempt(const std::string& url, BodySink& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{.curl = curl, .sink = sink};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::string range = fmt::format("{}-", sink.size());
  // libcurl itself drops this header when a redirect changes the host, the port or the scheme.
  const bool authorise = !token_.empty() && url.starts_with(settings_.endpoint + "/");
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      authorise ? curl_slist_append(nullptr, ("Authorization: Bearer " + token_).c_str()) : nullptr,
      curl_slist_free_all);

  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE, sink.size() > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.exception) std::rethrow_exception(transfer.exception);

  const long status = status_of(curl);
  has_answered_ = has_answered_ || status != 0;
  return {code, status, detail[0] != '\0' ? detail.data() : curl_easy_strerror(code)};
}

void HubClient::report(const Outcome& outcome) const {
  if (is_certificate_fault(outcome.code)) {
    fail(ErrorKind::unavailable, "{}; set SSL_CERT_FILE to the certificates that your network needs",
         outcome.detail);
  }
  if (outcome.code != CURLE_OK) {
    fail(ErrorKind::unavailable, "{} {} ({}); check the network or proxy and run again",
         has_answered_ ? "lost the connection to" : "cannot reach", settings_.endpoint, outcome.detail);
  }
  // To a stranger the hub answers 401 for a model that does not exist, too.
  if (outcome.status == 401 && token_.empty()) {
    fail("the hub answers 401; check the name or path, and for a gated or private model set HF_TOKEN");
  }
  if (outcome.status == 401)
    fail("the hub rejects the token (401); check the name, and HF_TOKEN or {}", settings_.token_file);
  if (outcome.status == 403) {
    fail("the hub refuses access (403); for a gated model accept its terms on its page and set HF_TOKEN");
  }
  if (outcome.status == 404) fail("not found on the hub (404); check the name or path");
  fail(ErrorKind::unavailable, "the hub answers {}; try again later", outcome.status);
}

std::string HubClient::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

}  // namespace treadle
