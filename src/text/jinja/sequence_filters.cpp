// Filters that work on the members of a list, a string or a dict.

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/jinja/attributes.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

using Kind = Value::Kind;

Items members(const Value& value) {
  Items result;
  result.extend(iterate(value).items());
  return result;
}

Value generator(Items items) {
  return {std::move(items), Kind::generator};
}

Value fold_case(const Value& value, const Value& case_sensitive) {
  return value.is_string() && !case_sensitive.truthy() ? change_case(value.text(), Case::lower) : value;
}

/// Follows a path such as "function.name" into an item. The path none leads to the item itself.
SortKey getter(const Value& path, const Value& case_sensitive = true, const Value& fallback = {}) {
  std::vector<Value> steps;
  if (path.is_string()) {
    for (const Value& step : split(path.text(), ".")) steps.push_back(index_or_name(step.view()));
  } else if (!path.is_none()) {
    steps.push_back(path);
  }
  return [=](Value item) {
    for (const Value& step : steps) {
      item = get_item(item, step);
      if (item.is_undefined() && !fallback.is_none()) item = fallback;
    }
    return fold_case(item, case_sensitive);
  };
}

Items transformed(const Items& items, const SortKey& transform) {
  Items result;
  for (const Value& item : items) result.push(transform(item));
  return result;
}

/// The filter or test that argument `index` names, applied with the arguments after it.
SortKey delegate(const Call& call, size_t index, const Builtin* (*find)(std::string_view)) {
  const Builtin* builtin = find(call[index].view());
  if (builtin == nullptr) fail("there is no filter or test named '{}' to apply", call[index].view());
  Arguments rest = call.arguments;
  rest.positional.erase(rest.positional.begin(), rest.positional.begin() + static_cast<ptrdiff_t>(index) + 1);
  return [builtin, rest, budget = call.budget](const Value& item) {
    budget->check_time();
    budget->check_stack();
    return (*builtin)(item, rest, budget);
  };
}

Value map(const Call& call) {
  if (!call.self.truthy()) return generator({});
  if (call.has(0)) return generator(transformed(members(call.self), delegate(call, 0, find_filter)));
  constexpr Builtin kByAttribute = {
      "map", "attribute default?", [](const Call& inner) {
        return generator(transformed(members(inner.self), getter(inner[0], true, inner[1])));
      }};
  return kByAttribute(call.self, call.arguments);
}

template <bool kKeep, bool kByAttribute>
Value select(const Call& call) {
  if (!call.self.truthy()) return generator({});
  if (kByAttribute && !call.has(0)) fail("the name of the attribute is missing");
  const SortKey subject = getter(kByAttribute ? call[0] : Value());
  const size_t name = kByAttribute ? 1 : 0;
  const SortKey test = call.has(name) ? delegate(call, name, find_test) : getter({});
  Items kept;
  for (const Value& item : members(call.self)) {
    if (test(subject(item)).truthy() == kKeep) kept.push(item);
  }
  return generator(std::move(kept));
}

Value first(const Call& call) {
  if (call.self.kind() != Kind::generator) {
    const Value all = iterate(call.self.is_string() ? slice(call.self, 0, 1) : call.self);
    return all.items().empty() ? Value::undefined() : all.items()[0];
  }
  const Items& rest = call.self.items();
  return rest.consumed < rest.size() ? rest[rest.consumed++] : Value::undefined();
}

Value last(const Call& call) {
  if (length(call.self) == 0) return Value::undefined();
  const Value all = iterate(call.self.is_string() ? slice(call.self, -1, {}) : call.self);
  return all.items()[all.items().size() - 1];
}

Value reverse(const Call& call) {
  if (call.self.is_string()) return slice(call.self, {}, {}, -1);
  Value backwards = slice(members(call.self), {}, {}, -1);
  return call.self.kind() == Kind::generator ? backwards : generator(backwards.items());
}

Value sort(const Call& call) {
  std::vector<SortKey> parts;
  for (const Value& path : call[2].is_string() ? split(call[2].text(), ",") : Items({call[2]})) {
    parts.push_back(getter(path, call[1]));
  }
  const auto key = [&](const Value& item) -> Value {
    Items values;
    for (const SortKey& part : parts) values.push(part(item));
    return values;
  };
  return sorted(members(call.self), key, call[0].truthy());
}

Value dict_sort(const Call& call) {
  const Value by = call.get(1, "key");
  if (by != "key" && by != "value") fail("dictsort sorts by 'key' or by 'value'");
  return sorted(call.self.dict().pairs(), getter(by == "key" ? 0 : 1, call[0]), call[2].truthy());
}

Value unique(const Call& call) {
  const SortKey key_of = getter(call[1], call[0]);
  Dict seen;
  Items kept;
  for (const Value& item : members(call.self)) {
    seen.set(key_of(item), {});
    if (seen.size() > kept.size()) kept.push(item);
  }
  return generator(std::move(kept));
}

template <Operator kBetter>
Value extreme(const Call& call) {
  const Items items = members(call.self);
  const Items keys = transformed(items, getter(call[1], call[0]));
  size_t best = 0;
  for (size_t i = 1; i < keys.size(); ++i) {
    if (compare(kBetter, keys[i], keys[best])) best = i;
  }
  return items.empty() ? Value::undefined() : items[best];
}

Value sum(const Call& call) {
  Value total = call.get(1, 0);
  for (const Value& item : transformed(members(call.self), getter(call[0]))) {
    call.budget->check_time();
    total = calculate(Operator::add, std::move(total), item);
  }
  return total;
}

Value group_by(const Call& call) {
  const SortKey key = getter(call[0], call[2], call[1]);
  const Items items = sorted(members(call.self), key);
  Items groups;
  for (size_t at = 0; at < items.size();) {
    Items group({items[at++]});
    while (at < items.size() && key(items[at]) == key(group[0])) group.push(items[at++]);
    Items pair({getter(call[0], true, call[1])(group[0]), group});
    pair.label = kGroupLabel;
    groups.push({std::move(pair), Kind::tuple});
  }
  return groups;
}

int64_t positive(const Value& value) {
  if (value.integer() < 1) fail("expected a count above zero, not {}", value.integer());
  return value.integer();
}

Value batch(const Call& call) {
  const Value items = members(call.self);
  const int64_t size = positive(call[0]);
  Items rows;
  for (int64_t at = 0; at < length(items); at += size) {
    Items row = slice(items, at, at + size).items();
    while (!call[1].is_none() && std::ssize(row) < size) row.push(call[1]);
    rows.push(std::move(row));
  }
  return generator(std::move(rows));
}

Value columns(const Call& call) {
  const Value items = members(call.self);
  const int64_t count = positive(call[0]);
  Items result;
  for (int64_t i = 0, at = 0; i < count; ++i) {
    const bool longer = i < length(items) % count;
    const int64_t end = at + length(items) / count + (longer ? 1 : 0);
    Items column = slice(items, std::exchange(at, end), end).items();
    if (!longer && !call[1].is_none()) column.push(call[1]);
    result.push(std::move(column));
  }
  return generator(std::move(result));
}

Value join_filter(const Call& call) {
  return join(transformed(members(call.self), getter(call[1])), to_text(call.get(0, "")));
}

Value items_filter(const Call& call) {
  return generator(call.self.is_undefined() ? Items() : call.self.dict().pairs());
}

Value length_filter(const Call& call) {
  return length(call.self);
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"length", "", length_filter},
    {"count", "", length_filter},
    {"list", "", [](const Call& call) -> Value { return members(call.self); }},
    {"items", "", items_filter},
    {"join", "d? attribute?", join_filter},
    {"first", "", first},
    {"last", "", last},
    {"reverse", "", reverse},
    {"map", "*", map},
    {"select", "*", select<true, false>},
    {"reject", "*", select<false, false>},
    {"selectattr", "*", select<true, true>},
    {"rejectattr", "*", select<false, true>},
    {"sort", "reverse? case_sensitive? attribute?", sort},
    {"dictsort", "case_sensitive? by? reverse?", dict_sort},
    {"unique", "case_sensitive? attribute?", unique},
    {"min", "case_sensitive? attribute?", extreme<Operator::less>},
    {"max", "case_sensitive? attribute?", extreme<Operator::greater>},
    {"sum", "attribute? start?", sum},
    {"groupby", "attribute default? case_sensitive?", group_by},
    {"batch", "linecount fill_with?", batch},
    {"slice", "slices fill_with?", columns},
});

}  // namespace

std::span<const Builtin> sequence_filters() {
  return kFilters;
}

}  // namespace treadle::jinja
