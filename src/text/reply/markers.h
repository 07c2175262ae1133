#pragma once

#include <cstdint>
#include <string_view>

namespace treadle {

constexpr std::string_view kSpaces = " \t\r\n";

constexpr bool is_space(char byte) {
  return kSpaces.find(byte) != std::string_view::npos;
}

constexpr std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// How the bytes seen so far compare with a marker. Nothing matches an empty marker.
enum class Match : uint8_t { no, partial, whole };

constexpr Match match_exactly(std::string_view seen, std::string_view marker) {
  if (marker.empty() || !marker.starts_with(seen)) return Match::no;
  return seen.size() == marker.size() ? Match::whole : Match::partial;
}

/// Disregards white space in both, since models are careless with it between tags.
constexpr Match match_loosely(std::string_view seen, std::string_view marker) {
  marker = trimmed(marker);
  if (marker.empty()) return Match::no;
  for (const char byte : seen) {
    if (is_space(byte)) continue;
    if (!marker.starts_with(byte)) return Match::no;
    marker = trimmed(marker.substr(1));
  }
  return marker.empty() ? Match::whole : Match::partial;
}

/// What a reader makes of one more byte.
enum class Read : uint8_t { more, done, failed };

}  // namespace treadle
