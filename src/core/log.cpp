#include "core/log.h"

#include <algorithm>
#include <cstdio>
#include <string>

namespace treadle {

void log_line(std::string_view level, std::string_view message) {
  std::string line = fmt::format("treadle: {}: {}", level, message);
  // Messages quote files and templates, whose line breaks and escape codes must not reach the terminal.
  std::replace_if(
      line.begin(), line.end(), [](unsigned char c) { return c < ' '; }, ' ');
  line += '\n';
  std::fputs(line.c_str(), stderr);
}

}  // namespace treadle
