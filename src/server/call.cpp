#include "server/call.h"

#include "core/log.h"
#include "server/api_error.h"

namespace treadle {

void attempt(const SharedCall& call, const std::function<void(const SharedCall&)>& step) {
  if (call->exchange->over()) return;
  try {
    step(call);
  } catch (...) {
    const ApiError error = ApiError::current();
    if (error.status >= 500) log_line("error", error.what());
    call->exchange->respond(error.response());
  }
}

void attempt_on(TaskPool& pool, SharedCall call, std::function<void(const SharedCall&)> step) {
  pool.post([call = std::move(call), step = std::move(step)] { attempt(call, step); });
}

}  // namespace treadle
