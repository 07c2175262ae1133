#include "server/access.h"

#include <arpa/inet.h>

#include <algorithm>

#include "server/api_error.h"

namespace treadle {
namespace {

std::string without_port(const std::string& authority) {
  const size_t colon = authority.rfind(':');
  return authority.ends_with(']') ? authority : authority.substr(0, colon);
}

bool is_local(const std::string& name) {
  in_addr address{};
  if (inet_pton(AF_INET, name.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  return name == "localhost" || name == "[::1]";
}

bool lists(const std::vector<std::string>& allowed, const std::string& name) {
  return std::ranges::any_of(allowed,
                             [&](const std::string& entry) { return entry == "*" || entry == name; });
}

/// Takes the same time wherever the first difference is.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

}  // namespace

Access::Access(AccessSettings settings, bool on_loopback)
    : settings_(std::move(settings)), checks_hosts_(on_loopback || !settings_.hosts.empty()) {
  for (std::string& host : settings_.hosts) host = ascii_lower(host);
  for (std::string& origin : settings_.origins)
    origin = ascii_lower(origin.substr(0, origin.find_last_not_of('/') + 1));
}

void Access::check_source(const HttpRequest& request) const {
  const std::string host = ascii_lower(request.header("host"));
  const std::string name = without_port(host);
  if (checks_hosts_ && !host.empty() && !is_local(name) && !lists(settings_.hosts, name) &&
      !lists(settings_.hosts, host)) {
    throw ApiError(403, fmt::format("the host name '{}' is not allowed; see --allowed-hosts", name), "",
                   "host_not_allowed");
  }
  const std::string origin = ascii_lower(request.header("origin"));
  if (origin.empty() || lists(settings_.origins, origin)) return;
  if (const size_t scheme_end = origin.find("://"); scheme_end != std::string::npos) {
    const std::string authority = origin.substr(scheme_end + 3);
    if (authority == host || is_local(without_port(authority))) return;
  }
  throw ApiError(403, fmt::format("the origin '{}' is not allowed; see --allowed-origins", origin), "",
                 "origin_not_allowed");
}

bool Access::has_key(const HttpRequest& request) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view authorization = request.header("authorization");
  const std::string_view bearer =
      ascii_lower(authorization).starts_with(kScheme) ? authorization.substr(kScheme.size()) : "";
  return settings_.api_keys.empty() || std::ranges::any_of(settings_.api_keys, [&](const std::string& key) {
           return is_same_secret(bearer, key) || is_same_secret(request.header("x-api-key"), key);
         });
}

}  // namespace treadle
