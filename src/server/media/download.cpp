#include "server/media/download.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "core/system.h"
#include "media/limits.h"
#include "server/http.h"

namespace treadle {
namespace {

constexpr int kMostRedirects = 5;

/// The transfer gets this very object, so it cannot read the host otherwise than the check did.
class Url {
 public:
  bool set(const std::string& text) {
    return text.find('\0') == std::string::npos &&
           curl_url_set(handle(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
  }

  CURLU* handle() const { return handle_.get(); }
  std::string scheme() const { return part(CURLUPART_SCHEME); }
  std::string host() const { return part(CURLUPART_HOST); }
  std::string host_and_port() const { return host() + ":" + part(CURLUPART_PORT); }

 private:
  std::string part(CURLUPart which) const {
    char* text = nullptr;
    curl_url_get(handle(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return text != nullptr ? ascii_lower(text) : "";
  }

  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), curl_url_cleanup};
};

bool matches(std::string_view pattern, std::string_view name) {
  return pattern.starts_with("*.") ? name.ends_with(pattern.substr(1)) : name == pattern;
}

bool is_listed(const Url& url, std::span<const std::string> hosts) {
  return std::ranges::any_of(hosts, [&](const std::string& entry) {
    const std::string pattern = ascii_lower(entry);
    return matches(pattern, url.host()) || matches(pattern, url.host_and_port());
  });
}

/// One GET, which follows no redirect.
class Transfer {
 public:
  Transfer(const Url& url, const DownloadRules& rules) : rules_(rules) {
    CURL* curl = curl_.get();
    if (curl == nullptr) fail(ErrorKind::unavailable, "libcurl does not start");
    curl_easy_setopt(curl, CURLOPT_CURLU, url.handle());
    curl_easy_setopt(curl, CURLOPT_PROXY, "");  // Whatever the environment says.
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "treadle");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     std::max(1L, static_cast<long>(1000 * (rules.deadline - seconds_now()))));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

    const CURLcode code = curl_easy_perform(curl);
    check_media_bytes(known_size_, rules.limits);
    if (code == CURLE_OPERATION_TIMEDOUT)
      fail("the download from {} takes too long (--media-timeout)", url.host());
    if (code != CURLE_OK) fail("the download from {} failed: {}", url.host(), curl_easy_strerror(code));
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  }

  /// Empty unless the answer is a redirect.
  std::string location() const {
    const char* target = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &target);
    return target != nullptr ? target : "";
  }

  long status = 0;
  std::string body;

 private:
  bool fits(size_t size) {
    known_size_ = std::max(known_size_, size);
    return known_size_ <= rules_.limits.bytes;
  }

  static size_t on_bytes(char* bytes, size_t /*one*/, size_t count, void* transfer) {
    auto& self = *static_cast<Transfer*>(transfer);
    if (!self.fits(self.body.size() + count)) return 0;
    self.body.append(bytes, count);
    return count;
  }

  /// Returns whether to stop.
  static int on_progress(void* transfer, curl_off_t stated_size, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Transfer*>(transfer);
    return !self.fits(stated_size) || self.rules_.is_abandoned();
  }

  const DownloadRules& rules_;
  size_t known_size_ = 0;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::string download(const std::string& url, const DownloadRules& rules) {
  std::string next = url;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::string_view subject = redirects == 0 ? "the URL" : "a redirect";
    Url target;
    if (!target.set(next) || (target.scheme() != "http" && target.scheme() != "https")) {
      fail("{} is not a valid http or https address", subject);
    }
    if (!is_listed(target, rules.hosts)) {
      fail("{} leads to {}, which --media-hosts does not list", subject, target.host_and_port());
    }
    Transfer transfer(target, rules);
    if (transfer.status == 200) return std::move(transfer.body);
    next = transfer.location();
    if (next.empty()) fail("the download from {} failed with the status {}", target.host(), transfer.status);
  }
  fail("the URL redirects more than {} times", kMostRedirects);
}

void check_media_host(const std::string& host) {
  const std::string name = host.starts_with("*.") ? host.substr(2) : host;
  if (name.find_first_of("*/@?#") != std::string::npos || !Url().set("http://" + name)) {
    fail("expected a host such as example.com, *.example.com or 127.0.0.1:9000, not '{}'", host);
  }
}

}  // namespace treadle
