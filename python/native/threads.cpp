#include "threads.h"

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "treadle/error.h"

namespace treadle::python {
namespace {

std::shared_mutex running_callbacks;
std::atomic<bool> stopped = false;
thread_local bool calling = false;

}  // namespace

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // At shutdown, Python before 3.14 ends a daemon thread by unwinding it, which would abort the process.
    while (true) pause();
  }
}

void Callback::call(const std::function<nb::object(nb::handle)>& use) const {
  const std::shared_lock lock(running_callbacks);
  bool succeeded = false;
  if (!stopped) {
    const nb::gil_scoped_acquire gil;
    calling = true;
    try {
      const nb::object function = *function_;
      succeeded = function && use(function).is(nb::bool_(true));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("treadle");
    }
    calling = false;
  }
  if (!succeeded) throw Error(ErrorKind::invalid_input, "a callback failed");
}

Callbacks::~Callbacks() {
  for (const Callback& callback : all_) *callback.function_ = nb::object();
}

Callback Callbacks::add(nb::object function) {
  all_.emplace_back().function_ = std::make_shared<nb::object>(std::move(function));
  return all_.back();
}

bool in_callback() {
  return calling;
}

void stop_callbacks() {
  stopped = true;
  without_gil([] { const std::lock_guard lock(running_callbacks); });
}

}  // namespace treadle::python
