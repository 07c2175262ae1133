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

std::string_view type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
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

Json ApiError::json() const {
  // A message may quote a path or a header, which can hold any bytes.
  return Json::object({{"error", Json::object({{"message", repair_utf8(what())},
                                               {"type", type_of(status)},
                                               {"param", text_or_null(param)},
                                               {"code", text_or_null(code)}})}});
}

HttpResponse ApiError::response() const {
  HttpResponse response = json_response(json(), status);
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace treadle
