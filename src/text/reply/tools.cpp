#include "text/reply/tools.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace treadle {
namespace {

using enum ValueTypes::Bit;

constexpr int kMaxVisits = 256;  // References may form a cycle.

unsigned bits_of_name(const Json& name) {
  constexpr std::array<std::pair<std::string_view, unsigned>, 7> kNames = {{{"null", kNull},
                                                                            {"boolean", kBoolean},
                                                                            {"integer", kInteger},
                                                                            {"number", kInteger | kReal},
                                                                            {"string", kString},
                                                                            {"array", kArray},
                                                                            {"object", kObject}}};
  for (const auto& [known, bits] : kNames) {
    if (name == Json(known)) return bits;
  }
  return ValueTypes::kAny;
}

unsigned bit_of_value(const Json& value) {
  return 1U << static_cast<unsigned>(value.type());  // The bits are in the order of Json::Type.
}

unsigned bits_of_schema(const Json& schema, const Json& root, int& visits) {
  unsigned bits = ValueTypes::kAny;
  if (!schema.is_object() || ++visits > kMaxVisits) return bits;
  const auto of_part = [&](const Json& part) { return bits_of_schema(part, root, visits); };
  const auto narrow_to_any = [&](const Json& list, const auto& bits_of) {
    if (!list.is_array()) return;
    unsigned any = 0;
    for (const Json& item : list.as_array()) any |= bits_of(item);
    bits &= any;
  };
  bits &= bits_of_name(schema["type"]) & of_part(referenced_schema(schema["$ref"], root));
  narrow_to_any(schema["type"], bits_of_name);
  narrow_to_any(schema["enum"], bit_of_value);
  narrow_to_any(schema["anyOf"], of_part);
  narrow_to_any(schema["oneOf"], of_part);
  if (const Json* constant = schema.find("const")) bits &= bit_of_value(*constant);
  if (schema["allOf"].is_array()) {
    for (const Json& part : schema["allOf"].as_array()) bits &= of_part(part);
  }
  return schema["nullable"] == Json(true) ? bits | kNull : bits;
}

/// The types that an object's schema gives to one member; none if it does not declare the member.
unsigned bits_of_member(const Json& schema, std::string_view key, const Json& root, int& visits) {
  if (!schema.is_object() || ++visits > kMaxVisits) return 0;
  if (const Json* member = schema["properties"].find(key)) return bits_of_schema(*member, root, visits);
  unsigned bits = bits_of_member(referenced_schema(schema["$ref"], root), key, root, visits);
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    if (!schema[keyword].is_array()) continue;
    for (const Json& part : schema[keyword].as_array()) bits |= bits_of_member(part, key, root, visits);
  }
  const Json& others = schema["additionalProperties"];
  return bits == 0 && others.is_object() ? bits_of_schema(others, root, visits) : bits;
}

}  // namespace

const Json& referenced_schema(const Json& reference, const Json& root) {
  static const Json nothing(nullptr);
  if (!reference.is_string() || !reference.as_string().starts_with('#')) return nothing;
  const Json* place = &root;
  for (std::string_view path = std::string_view(reference.as_string()).substr(1); !path.empty();) {
    const size_t end = std::min(path.find('/', 1), path.size());
    place = &(*place)[path.substr(1, end - 1)];
    path.remove_prefix(end);
  }
  return *place;
}

ValueTypes ValueTypes::of_schema(const Json& schema, const Json& root) {
  int visits = 0;
  return {bits_of_schema(schema, root, visits)};
}

ValueTypes Tool::types_of(std::string_view parameter) const {
  int visits = 0;
  const unsigned bits = bits_of_member(parameters, parameter, parameters, visits);
  return {bits == 0 ? ValueTypes::kAny : bits};
}

std::vector<Tool> read_tools(const Json& tools) {
  if (tools.is_null()) return {};
  if (!tools.is_array()) fail("tools must be a list");
  std::vector<Tool> read;
  for (const Json& tool : tools.as_array()) {
    const Json& function = tool.find("function") != nullptr ? tool["function"] : tool;
    const Json& name = function["name"];
    if (!name.is_string() || name.as_string().empty()) fail("tools[{}] has no name", read.size());
    read.push_back({name.as_string(), function["parameters"], function["strict"] == Json(true)});
  }
  return read;
}

const Tool* find_tool(const std::vector<Tool>& tools, std::string_view name) {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

}  // namespace treadle
