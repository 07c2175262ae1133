#pragma once

#include <fmt/core.h>

#include <string_view>

namespace treadle {

/// Writes "treadle: <level>: <message>" to standard error as one line.
void log_line(std::string_view level, std::string_view message);

template <typename... Args>
void warn(fmt::format_string<const Args&...> format, const Args&... arguments) {
  log_line("warning", fmt::vformat(format, fmt::make_format_args(arguments...)));
}

}  // namespace treadle
