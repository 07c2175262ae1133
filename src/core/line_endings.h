#pragma once

#include <string>
#include <string_view>

namespace treadle {

/// Every line ending as "\n", so that a text gives the same tokens wherever it was saved.
inline std::string with_line_feeds(std::string_view saved) {
  std::string text;
  text.reserve(saved.size());
  for (size_t at = 0; at < saved.size(); ++at) {
    if (!saved.substr(at).starts_with("\r\n")) text += saved[at] == '\r' ? '\n' : saved[at];
  }
  return text;
}

/// The same, without the white space at its end, which a file has or lacks by chance.
inline std::string as_typed(std::string_view saved) {
  return with_line_feeds(saved.substr(0, saved.find_last_not_of(" \t\r\n") + 1));
}

}  // namespace treadle
