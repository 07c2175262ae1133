#include "text/jinja/builtins.h"

#include <algorithm>

#include "core/error.h"

namespace treadle::jinja {
namespace {

/// Moves named arguments to their parameters' places, and fills the places that remain with none.
void bind_arguments(const Builtin& builtin, Call& call) {
  auto& [positional, named] = call.arguments;
  size_t index = 0;
  size_t names_used = 0;
  for (std::string_view rest = builtin.parameters; !rest.empty(); ++index) {
    std::string_view parameter = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(parameter.size() + 1, rest.size()));
    if (index < positional.size()) continue;
    const bool optional = parameter.ends_with('?');
    if (optional) parameter.remove_suffix(1);
    const Value* given = named.size() > 0 ? named.find(parameter) : nullptr;
    if (given == nullptr && !optional) fail("'{}' needs the argument '{}'", builtin.name, parameter);
    if (given == nullptr) call.omitted |= 1U << index;
    names_used += given != nullptr ? 1 : 0;
    positional.push_back(given != nullptr ? *given : Value());
  }
  if (positional.size() > index || names_used < named.size()) {
    fail("wrong arguments for '{}', which takes ({})", builtin.name, builtin.parameters);
  }
}

}  // namespace

Value Builtin::operator()(const Value& self, Arguments arguments, Budget* budget) const {
  Call call{.self = self, .arguments = std::move(arguments), .budget = budget};
  if (parameters != "*") bind_arguments(*this, call);
  return run(call);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found =
      std::find_if(table.begin(), table.end(), [&](const Builtin& builtin) { return builtin.name == name; });
  return found != table.end() ? &*found : nullptr;
}

const Builtin* find_filter(std::string_view name) {
  for (const auto family : {scalar_filters(), sequence_filters(), text_filters()}) {
    if (const Builtin* filter = find_builtin(family, name)) return filter;
  }
  return nullptr;
}

}  // namespace treadle::jinja
