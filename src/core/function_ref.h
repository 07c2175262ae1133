#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace treadle {

template <typename Signature>
class FunctionRef;

/// A callable that is borrowed for the length of a call. Unlike std::function it never allocates.
template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <typename F, typename = std::enable_if_t<!std::is_same_v<std::decay_t<F>, FunctionRef>>>
  FunctionRef(const F& function)  // NOLINT(google-explicit-constructor): stands in for a lambda parameter
      : object_(std::addressof(function)), call_([](const void* object, Args... arguments) -> Result {
          return (*static_cast<const F*>(object))(std::forward<Args>(arguments)...);
        }) {}

  Result operator()(Args... arguments) const { return call_(object_, std::forward<Args>(arguments)...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

}  // namespace treadle
