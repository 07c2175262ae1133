#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

#include "server/http.h"
#include "treadle/error.h"

namespace treadle {

enum class ErrorShape : uint8_t { openai, anthropic };

/// A failure as a client is told of it.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string field = {}, std::string error_code = {})
      : std::runtime_error(message),
        status(http_status),
        param(std::move(field)),
        code(std::move(error_code)) {}
  explicit ApiError(const Error& error);

  /// The exception that is being handled.
  static ApiError current();

  Json json(ErrorShape shape = ErrorShape::openai) const;
  HttpResponse response(ErrorShape shape = ErrorShape::openai) const;

  int status;
  std::string param;  ///< The request's field that is at fault, if one is.
  std::string code;
};

/// Refuses a request with a 400 whose message is the field's name followed by the rest.
template <typename... Args>
[[noreturn]] void reject(std::string_view field, fmt::format_string<const Args&...> rest,
                         const Args&... arguments) {
  throw ApiError(400, fmt::format("{} {}", field, fmt::vformat(rest, fmt::make_format_args(arguments...))),
                 std::string(field));
}

}  // namespace treadle
