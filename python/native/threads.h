#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <functional>
#include <memory>
#include <thread>
#include <vector>

// The rules between Python's threads and an engine's: nobody waits for an engine while holding the GIL, an
// engine's thread never waits for itself, and it never meets an interpreter that is shutting down.

namespace treadle::python {

namespace nb = nanobind;

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <typename Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

/// A Python function that any thread may call and drop. It lives only as long as its `Callbacks`.
class Callback {
 public:
  /// Runs `use(function)` with the GIL, and throws unless that returns True.
  void call(const std::function<nb::object(nb::handle)>& use) const;

 private:
  friend class Callbacks;
  std::shared_ptr<nb::object> function_;
};

class Callbacks {
 public:
  Callbacks() = default;
  Callbacks(const Callbacks&) = delete;
  Callbacks& operator=(const Callbacks&) = delete;
  ~Callbacks();

  Callback add(nb::object function);

 private:
  std::vector<Callback> all_;
};

bool in_callback();
/// Waits for the callbacks that are running, and fails all later ones.
void stop_callbacks();

/// Owns something whose destructor waits for an engine. The last reference must be dropped with the GIL.
template <typename T>
std::shared_ptr<T> share(std::unique_ptr<T> object) {
  return {object.release(), [process = getpid()](T* last) {
            if (getpid() != process) return;  // A forked child has no engine to wait for.
            if (in_callback()) return std::thread([last] { delete last; }).detach();
            without_gil([last] { delete last; });
          }};
}

}  // namespace treadle::python
