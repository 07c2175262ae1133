#include "server/api_error.h"

#include "core/error.h"
#include "core/utf8.h"

namespace treadle {
namespace {

std::pair<int, const char*> status_and_code(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_input:
      return {400, ""};
    case ErrorKind::context_overflow:
      return {400, "context_length_exceeded"};
    case ErrorKind::out_of_memory:
      return {503, "out_of_memory"};
    case ErrorKind::unavailable:
      return {503, ""};
    case ErrorKind::internal:
      break;
  }
  return {500, ""};
}

std::string_view type_of(int status, ErrorShape shape) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  if (shape == ErrorShape::anthropic) {
    if (status == 404) return "not_found_error";
    if (status == 503) return "overloaded_error";
    if (status == 504) return "timeout_error";
    if (status >= 500) return "api_error";
  }
  return status < 500 ? "invalid_request_error" : "server_error";
}

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace

ApiError::ApiError(const Error& error)
    : ApiError(status_and_code(error.kind()).first, error.what(), "", status_and_code(error.kind()).second) {}

ApiError ApiError::current() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (...) {
    return ApiError(current_error());
  }
}

Json ApiError::json(ErrorShape shape) const {
  // A message may quote a path or a header, which can hold any bytes.
  Json error = Json::object({{"message", repair_utf8(what())}, {"type", type_of(status, shape)}});
  if (shape == ErrorShape::anthropic) return Json::object({{"type", "error"}, {"error", error}});
  error.set("param", text_or_null(param));
  error.set("code", text_or_null(code));
  return Json::object({{"error", error}});
}

HttpResponse ApiError::response(ErrorShape shape) const {
  HttpResponse response = json_response(json(shape), status);
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace treadle
