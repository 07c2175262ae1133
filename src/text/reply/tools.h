#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace treadle {

/// The JSON types that a schema allows.
struct ValueTypes {
  enum Bit : uint8_t {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kReal = 8,
    kString = 16,
    kArray = 32,
    kObject = 64
  };
  static constexpr unsigned kAny = 127;

  unsigned bits = kAny;

  /// Looks through `anyOf`, `oneOf`, `allOf`, `enum`, `const` and a `$ref` into `root`.
  static ValueTypes of_schema(const Json& schema, const Json& root);
  bool has(unsigned some) const { return (bits & some) != 0; }
};

/// What a `$ref` such as "#/$defs/a" names in `root`, or null.
const Json& referenced_schema(const Json& reference, const Json& root);

struct Tool {
  std::string name;
  Json parameters;  ///< A JSON schema, or null.
  bool strict = false;

  ValueTypes types_of(std::string_view parameter) const;
};

/// Reads a list in the shape of OpenAI's chat API, or null. The level `function` may be left out.
std::vector<Tool> read_tools(const Json& tools);

const Tool* find_tool(const std::vector<Tool>& tools, std::string_view name);

}  // namespace treadle
