#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {

/// Cuts a stream of text at the first stop string to be completed, however the stream is divided into
/// pieces. Of stop strings that end at the same place, the one that starts first counts.
class StopMatcher {
 public:
  /// An empty stop string never matches.
  explicit StopMatcher(std::vector<std::string> stops);

  /// Returns the text that is safe to emit, holding back what could still begin a stop string. After a
  /// match it returns nothing more.
  std::string push(std::string_view text);
  /// Releases what was held back.
  std::string finish();
  std::optional<std::string_view> matched() const;

 private:
  /// One stop string and the state of a Knuth-Morris-Pratt search for it.
  struct Search {
    std::string stop;
    std::vector<uint32_t> borders;  ///< For each prefix, the longest shorter prefix that it ends with.
    uint32_t length = 0;            ///< How much of `stop` the stream ends with.

    void advance(char byte);
  };

  std::vector<Search> searches_;  ///< Longest first.
  std::string held_;
  std::optional<size_t> match_;
};

}  // namespace treadle
