#include "text/jinja/attributes.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/numbers.h"
#include "text/jinja/objects.h"
#include "text/jinja/operators.h"

namespace treadle::jinja {
namespace {

using Kind = Value::Kind;

Value view_of(Items items, std::string_view type) {
  items.label = type;
  return {std::move(items), Kind::view};
}

Value dict_get(const Call& call) {
  const Value* found = call.self.dict().find(call[0]);
  return found != nullptr ? *found : call[1];
}

Value dict_values(const Call& call) {
  Items values;
  for (const Dict::Entry& entry : call.self.dict()) values.push(entry.second);
  return view_of(std::move(values), "dict_values");
}

Value list_count(const Call& call) {
  return std::count(call.self.items().begin(), call.self.items().end(), call[0]);
}

Value list_index(const Call& call) {
  const Items& items = call.self.items();
  const int64_t skipped = length(slice(call.self, {}, call.get(1, 0)));
  const auto end = items.begin() + std::max(skipped, length(slice(call.self, {}, call[2])));
  const auto found = std::find(items.begin() + skipped, end, call[0]);
  if (found == end) fail("the value is not in the list");
  return found - items.begin();
}

Value identity(const Call& call) {
  return call.self;
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", "key default?", dict_get},
    {"items", "", [](const Call& call) { return view_of(call.self.dict().pairs(), "dict_items"); }},
    {"keys", "", [](const Call& call) { return view_of(call.self.dict().keys(), "dict_keys"); }},
    {"values", "", dict_values},
    {"copy", "", identity},
});

constexpr auto kListMethods = std::to_array<Builtin>({
    {"count", "value", list_count},
    {"index", "value start? stop?", list_index},
    {"copy", "", identity},
});

const Builtin* find_method(const Value& value, std::string_view name) {
  if (value.is_dict()) return find_builtin(kDictMethods, name);
  if (value.is_string()) return find_string_method(name);
  return value.is_list_or_tuple() || value.kind() == Kind::range ? find_builtin(kListMethods, name) : nullptr;
}

bool changes_its_object(const Value& value, std::string_view method) {
  constexpr auto kOfDict =
      std::to_array<std::string_view>({"clear", "pop", "popitem", "setdefault", "update"});
  constexpr auto kOfList = std::to_array<std::string_view>(
      {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
  if (value.is_dict()) return std::find(kOfDict.begin(), kOfDict.end(), method) != kOfDict.end();
  return value.kind() == Kind::list && std::find(kOfList.begin(), kOfList.end(), method) != kOfList.end();
}

}  // namespace

std::optional<Value> find_attribute(const Value& value, const Value& name) {
  value.require_defined();
  if (!name.is_string()) return std::nullopt;
  if (Object* object = value.object()) return object->attribute(name);
  if (const Builtin* method = find_method(value, name.view())) return bind_method(*method, value);
  if (changes_its_object(value, name.view())) {
    return Value::forbidden(
        fmt::format("'{}' is not allowed: a template cannot change a {}", name.view(), value.type_name()));
  }
  if (value.kind() == Kind::tuple && value.items().label == kGroupLabel) {
    if (name.view() == "grouper") return value.items()[0];
    if (name.view() == "list") return value.items()[1];
  }
  return std::nullopt;
}

Value get_attribute(const Value& value, const Value& name) {
  std::optional<Value> found = find_attribute(value, name);
  if (!found) found = find_item(value, name);
  return found ? std::move(*found) : Value::undefined(name);
}

Value get_item(const Value& value, const Value& key) {
  std::optional<Value> found = find_item(value, key);
  if (!found) found = find_attribute(value, key);
  return found ? std::move(*found) : Value::undefined(key);
}

Value index_or_name(std::string_view step) {
  const bool digits = step.find_first_not_of("0123456789") == std::string_view::npos;
  const std::optional<int64_t> index = digits ? parse_integer(step) : std::nullopt;
  return index ? Value(*index) : Value(step);
}

}  // namespace treadle::jinja
