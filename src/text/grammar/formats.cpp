#include "text/grammar/formats.h"

#include <fmt/core.h>

namespace treadle::grammar {
namespace {

constexpr std::string_view kDate =
    R"(((000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d{3})-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
    R"((0[13578]|1[02])-31)|(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
constexpr std::string_view kLabel = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
constexpr std::string_view kUriCharacter = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";

std::string ipv4() {
  return fmt::format(R"({0}(\.{0}){{3}})", kOctet);
}

std::string ipv6() {
  constexpr std::string_view kGroup = "[0-9a-fA-F]{1,4}";
  std::string pattern = fmt::format("({0}:){{7}}{0}|::([fF]{{4}}:)?{1}", kGroup, ipv4());
  const auto groups = [&](int least, int most) {
    if (most == 0) return std::string();
    return fmt::format("({0}(:{0}){{{1},{2}}}){3}", kGroup, std::max(0, least - 1), most - 1,
                       least == 0 ? "?" : "");
  };
  for (int before = 0; before < 8; ++before)
    pattern += fmt::format("|{}::{}", groups(before, before), groups(0, 7 - before));
  return pattern;
}

std::string duration() {
  constexpr std::string_view kClock = R"(T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S))";
  return fmt::format(R"(P((\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({0})?|{0}|\d+W))", kClock);
}

std::string uri(bool may_be_relative) {
  const std::string path = fmt::format("(/{}*)*", kUriCharacter);
  std::string start =
      fmt::format(R"([a-zA-Z][a-zA-Z0-9+.-]*:(//([\w.~:-]+@)?[\w.~-]+(:\d{{1,5}})?{0}|(///?|/)?{1}+{0}))",
                  path, kUriCharacter);
  if (may_be_relative) start += fmt::format(R"(|/|(/?[\w.~-]+{})?)", path);
  return fmt::format(R"(({0})(\?({1}|[/?])*)?(#({1}|[/?])*)?)", start, kUriCharacter);
}

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

}  // namespace

std::optional<Format> find_format(std::string_view name) {
  if (name == "date") return Format{std::string(kDate)};
  if (name == "time") return Format{std::string(kTime)};
  if (name == "date-time") return Format{fmt::format("{}T{}", kDate, kTime)};
  if (name == "duration") return Format{duration()};
  if (name == "email" || name == "idn-email")
    return Format{
        fmt::format(R"({0}(\.{0})*@({1}\.)+[a-zA-Z]{{2,24}})", R"([\w!#$%&'*+/=?^`{|}~-]+)", kLabel), 254};
  if (name == "hostname" || name == "idn-hostname") return Format{fmt::format(R"({0}(\.{0})*)", kLabel), 253};
  if (name == "ipv4") return Format{ipv4()};
  if (name == "ipv6") return Format{ipv6()};
  if (name == "uri" || name == "url" || name == "iri") return Format{uri(false)};
  if (name == "uri-reference" || name == "iri-reference") return Format{uri(true)};
  if (name == "uuid") return Format{uuid("[0-9a-fA-F]", "[0-9a-fA-F]")};
  if (name.size() == 5 && name.starts_with("uuid") && name[4] >= '1' && name[4] <= '8')
    return Format{uuid(name.substr(4), "[89abAB]")};
  if (name == "json-pointer") return Format{"(/([^~/]|~[01])*)*"};
  if (name == "base64" || name == "byte")
    return Format{fmt::format("({0}{{4}})*({0}{{2}}==|{0}{{3}}=)?", "[a-zA-Z0-9+/]")};
  for (const std::string_view plain : {"binary", "password", "path", "file-path", "directory-path"}) {
    if (name == plain) return Format{};
  }
  return std::nullopt;
}

}  // namespace treadle::grammar
