#include "server/call.h"

#include "core/log.h"

namespace treadle {

std::string_view Call::tenant() const {
  const std::string_view own = request().header("x-apc-tenant");
  return own.empty() ? request().header("x-tenant-id") : own;
}

std::string Call::path_after(std::string_view parent) const {
  return request().path.substr(request().path.find(parent) + parent.size());
}

void attempt(const SharedCall& call, const std::function<void(const SharedCall&)>& step) {
  if (call->exchange->over()) return;
  try {
    step(call);
  } catch (...) {
    const ApiError error = ApiError::current();
    if (error.status >= 500) log_line("error", error.what());
    call->exchange->respond(error.response(call->error_shape));
  }
}

void attempt_on(TaskPool& pool, SharedCall call, std::function<void(const SharedCall&)> step) {
  pool.post([call = std::move(call), step = std::move(step)] { attempt(call, step); });
}

}  // namespace treadle
