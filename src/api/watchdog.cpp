#include "api/watchdog.h"

#include <utility>

#include "api/probe.h"
#include "core/error.h"
#include "core/log.h"
#include "core/system.h"

namespace treadle {

void Watchdog::check(const EngineCounts& counts) {
  const bool failed = std::exchange(failures_, counts.failures) != counts.failures;
  const bool generated = std::exchange(tokens_, counts.generated_tokens) != counts.generated_tokens;
  if (generated && !failed) return clear_fault();
  if (!failed && (!patience() || seconds_now() - checked_at_ < kIntervalSeconds)) return;
  checked_at_ = seconds_now();
  // One failed call is no verdict; the trial below gives that.
  if (!failed && fault_.empty() && device_answers()) return;
  try {
    Probe(backend_, model_).check();
    clear_fault();
  } catch (...) {
    const Error error = current_error();
    if (error.kind() == ErrorKind::out_of_memory) return;  // Which passes, and says nothing of the model.
    // A request that has failed reports the same cause itself.
    if (std::exchange(fault_, error.what()).empty() && !failed)
      log_line("error", fmt::format("the model has stopped working: {}", fault_));
  }
}

std::optional<double> Watchdog::patience() const {
  // Only a device of its own can be lost while nothing runs.
  return backend_.runs_ahead() || !fault_.empty() ? std::optional(kIntervalSeconds) : std::nullopt;
}

void Watchdog::clear_fault() {
  if (!std::exchange(fault_, "").empty()) log_line("info", "the model works again");
}

bool Watchdog::device_answers() {
  try {
    std::byte any{};
    backend_.download(&any, model_.parameters.vectors.at(0).data(), sizeof any);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace treadle
