#include "checkpoint/hub_settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"

namespace treadle {
namespace {

std::string home_of_user() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  ::getpwuid_r(::getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

bool means_yes(const std::string& value) {
  constexpr std::array kYes = {"1", "on", "yes", "true"};
  return std::any_of(kYes.begin(), kYes.end(),
                     [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

int parse_timeout(const std::string& text) {
  int seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || end != text.data() + text.size() || seconds <= 0) {
    fail("HF_HUB_DOWNLOAD_TIMEOUT is \"{}\"; it must be a positive whole number of seconds", text);
  }
  return seconds;
}

}  // namespace

HubSettings HubSettings::from_environment(const std::function<const char*(const char*)>& variable) {
  const auto first_of = [&](std::initializer_list<const char*> names, const std::string& fallback = "") {
    for (const char* name : names) {
      const char* value = variable(name);
      if (value != nullptr && *value != '\0') return std::string(value);
    }
    return fallback;
  };
  const auto expand = [&](const std::string& path) {
    if (path != "~" && !path.starts_with("~/")) return path;
    const std::string home = first_of({"HOME"});
    return (home.empty() ? home_of_user() : home) + path.substr(1);
  };

  HubSettings settings;
  const std::string home = first_of({"HF_HOME"}, first_of({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  settings.cache = expand(first_of({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub"));
  settings.endpoint = first_of({"HF_ENDPOINT"}, settings.endpoint);
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.token = first_of({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  settings.token_file = expand(first_of({"HF_TOKEN_PATH"}, home + "/token"));
  settings.ca_file = first_of({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  settings.ca_folder = first_of({"SSL_CERT_DIR"});
  settings.offline = means_yes(first_of({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  if (const std::string timeout = first_of({"HF_HUB_DOWNLOAD_TIMEOUT"}); !timeout.empty()) {
    settings.stall_seconds = parse_timeout(timeout);
  }
  return settings;
}

}  // namespace treadle
