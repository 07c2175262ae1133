#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/json.h"

namespace treadle {

/// A streamed completion as its client saw it. Times are in seconds since it was sent.
struct TimedStream {
  std::vector<double> arrivals;  ///< Of each chunk that had text.
  double ended = 0;
  int64_t prompt_tokens = 0;  ///< These three are the server's counts, if it gave them.
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
};

/// A client of any OpenAI server that runs many streams on one thread. A request that fails is thrown.
class LoadClient {
 public:
  /// `url` may or may not end in /v1.
  LoadClient(std::string url, const std::string& api_key);
  ~LoadClient();

  std::string first_model();
  /// Sends all of the bodies at once, and waits for the last answer.
  std::vector<TimedStream> stream_all(std::string_view route, std::span<const std::string> bodies);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
