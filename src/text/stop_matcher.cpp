#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace treadle {

void StopMatcher::Search::advance(char byte) {
  while (length > 0 && stop[length] != byte) length = borders[length - 1];
  if (stop[length] == byte) ++length;
}

StopMatcher::StopMatcher(std::vector<std::string> stops) {
  std::erase(stops, std::string());
  std::ranges::sort(stops, std::greater(), &std::string::size);
  for (std::string& stop : stops) {
    Search search{.stop = std::move(stop), .borders = {0}};
    for (const char byte : std::string_view(search.stop).substr(1)) {
      search.advance(byte);
      search.borders.push_back(search.length);
    }
    search.length = 0;
    searches_.push_back(std::move(search));
  }
}

std::string StopMatcher::push(std::string_view text) {
  if (match_) return {};
  for (const char byte : text) {
    held_ += byte;
    for (size_t i = 0; i < searches_.size(); ++i) {
      Search& search = searches_[i];
      search.advance(byte);
      if (search.length < search.stop.size()) continue;
      match_ = i;
      held_.resize(held_.size() - search.length);
      return finish();
    }
  }
  uint32_t undecided = 0;
  for (const Search& search : searches_) undecided = std::max(undecided, search.length);
  std::string safe = held_.substr(0, held_.size() - undecided);
  held_.erase(0, safe.size());
  return safe;
}

std::string StopMatcher::finish() {
  for (Search& search : searches_) search.length = 0;
  return std::exchange(held_, {});
}

std::optional<std::string_view> StopMatcher::matched() const {
  if (!match_) return std::nullopt;
  return searches_[*match_].stop;
}

}  // namespace treadle
