#pragma once

#include <stdexcept>
#include <string>

namespace treadle {

/// Whose problem a failure is, so that a caller can choose an exit code or an HTTP status.
enum class ErrorKind {
  invalid_input,     ///< A file, flag or request is wrong.
  context_overflow,  ///< The prompt does not fit the context.
  out_of_memory,     ///< The work does not fit the memory.
  unavailable,       ///< The disk, the network or a device failed.
  internal,          ///< A fault in Treadle.
};

/// The one exception that Treadle throws. Its message is a single line that names the cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace treadle
