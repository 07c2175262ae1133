#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "text/jinja/value.h"

namespace treadle::jinja {

struct Program;

/// A parsed Jinja template, in the environment that transformers sets up for chat templates.
/// Every error, in parsing or in rendering, starts with the template's name and the line.
class Template {
 public:
  static constexpr std::chrono::milliseconds kTimeLimit{10'000};

  Template(std::string_view source, std::string name);

  /// May run on several threads at once. Needs a little over 1 MiB of stack.
  Text render(const Dict& variables, std::chrono::milliseconds time_limit = kTimeLimit) const;

 private:
  std::string name_;
  std::shared_ptr<const Program> program_;
};

}  // namespace treadle::jinja
