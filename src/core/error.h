#pragma once

#include <fmt/core.h>

#include "treadle/error.h"

namespace treadle {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments);

/// The exception that is being handled, as an Error.
Error current_error();

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw_error(kind, format, fmt::make_format_args(arguments...));
}

/// Reports bad input: name the file or field, the offending value and, where there is one, the fix.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw_error(ErrorKind::invalid_input, format, fmt::make_format_args(arguments...));
}

}  // namespace treadle
