#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "core/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

using Kind = Value::Kind;

[[noreturn]] void fail_operands(Operator op, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("'{}' cannot be applied to {} and {}", kOperatorSpellings[static_cast<size_t>(op)], left.type_name(),
       right.type_name());
}

int64_t calculate_integers(Operator op, int64_t left, int64_t right) {
  int64_t result = 1;
  bool overflow = false;
  if (op == Operator::add) {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (op == Operator::subtract) {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (op == Operator::multiply) {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (op == Operator::power) {
    for (; right > 0; right /= 2) {
      if (right % 2 == 1) result = calculate_integers(Operator::multiply, result, left);
      if (right > 1) left = calculate_integers(Operator::multiply, left, left);
    }
  } else if (right == -1) {  // dividing the lowest integer by it would trap
    result = op == Operator::modulo ? 0 : calculate_integers(Operator::subtract, 0, left);
  } else {
    const auto borrow = static_cast<int64_t>(left % right != 0 && (left < 0) != (right < 0));
    result = op == Operator::modulo ? left % right + borrow * right : left / right - borrow;
  }
  if (overflow) fail("an integer does not fit in 64 bits");
  return result;
}

double calculate_reals(Operator op, double left, double right) {
  if (op == Operator::add) return left + right;
  if (op == Operator::subtract) return left - right;
  if (op == Operator::multiply) return left * right;
  if (op == Operator::divide) return left / right;
  if (op == Operator::power) return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  if (op == Operator::modulo) return std::copysign(remainder, right);
  return std::copysign(std::round((left - remainder) / right), left / right);
}

Value calculate_numbers(Operator op, const Value& left, const Value& right) {
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  const bool inverts = op == Operator::power && right.number() < 0;
  if ((divides && !right.truthy()) || (inverts && !left.truthy())) fail("division by zero");
  if (left.is_integer() && right.is_integer() && op != Operator::divide && !inverts) {
    return calculate_integers(op, left.integer(), right.integer());
  }
  return calculate_reals(op, left.number(), right.number());
}

Value add_strings(Value left, const Value& right) {
  if (left.is_markup() || right.is_markup()) {
    return Value::markup(escape_html(left).take_text().append(escape_html(right).text()));
  }
  return std::move(std::move(left).take_text().append(right.text()));
}

Value repeat(const Value& sequence, int64_t times) {
  if (sequence.is_string()) return sequence.with_text(sequence.text().repeated(times));
  Items result;
  for (int64_t i = 0; i < times && sequence.truthy(); ++i) result.extend(sequence.items());
  return {std::move(result), sequence.kind()};
}

std::partial_ordering order(Operator op, const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_string() && right.is_string()) return left.view() <=> right.view();
  if (!left.is_list_or_tuple() || left.kind() != right.kind()) fail_operands(op, left, right);
  const Items& first = left.items();
  const Items& second = right.items();
  const auto [a, b] = std::mismatch(first.begin(), first.end(), second.begin(), second.end());
  if (a == first.end() || b == second.end()) return first.size() <=> second.size();
  return order(op, *a, *b);
}

bool contains(const Value& container, const Value& member) {
  if (container.is_string()) return container.view().find(member.view()) != std::string_view::npos;
  if (container.is_dict()) return container.dict().find(member) != nullptr;
  if (container.kind() == Kind::generator) {
    const Items& rest = container.items();
    while (rest.consumed < rest.size()) {
      if (rest[rest.consumed++] == member) return true;
    }
    return false;
  }
  const Value all = iterate(container);
  return std::find(all.items().begin(), all.items().end(), member) != all.items().end();
}

/// The indices that a slice selects from a sequence of `size` members.
struct Stride {
  Stride(int64_t size, const Value& start, const Value& stop, const Value& by)
      : step(by.is_none() ? 1 : std::clamp(by.integer(), -size - 1, size + 1)) {
    if (step == 0) fail("a slice's step cannot be zero");
    const int64_t lowest = step > 0 ? 0 : -1;
    const int64_t highest = lowest + size;
    const auto bound = [&](const Value& index, int64_t fallback) {
      if (index.is_none()) return fallback;
      return std::clamp(index.integer() < 0 ? index.integer() + size : index.integer(), lowest, highest);
    };
    first = bound(start, step > 0 ? lowest : highest);
    const int64_t end = bound(stop, step > 0 ? highest : lowest);
    count = std::max<int64_t>(0, (end - first + step + (step > 0 ? -1 : 1)) / step);
  }

  int64_t step;
  int64_t first;
  int64_t count;
};

Text slice_text(const Text& text, const Stride& stride) {
  const std::string_view bytes = text.view();
  size_t at = character_offset(bytes, stride.first);
  if (stride.step == 1) return text.slice(at, at + character_offset(bytes.substr(at), stride.count));
  Text result;
  for (int64_t i = 0; i < stride.count; ++i) {
    for (int64_t moved = 0; i > 0 && moved < std::abs(stride.step); ++moved) {
      at = stride.step > 0 ? next_character(bytes, at) : previous_character(bytes, at);
    }
    result.append(text, at, next_character(bytes, at));
  }
  return result;
}

}  // namespace

Value calculate(Operator op, Value left, const Value& right) {
  if (left.is_number() && right.is_number()) return calculate_numbers(op, left, right);
  if (op == Operator::add && left.is_string() && right.is_string())
    return add_strings(std::move(left), right);
  if (op == Operator::add && left.is_list_or_tuple() && left.kind() == right.kind()) {
    Items joined;
    joined.extend(left.items());
    joined.extend(right.items());
    return {std::move(joined), left.kind()};
  }
  if (op == Operator::multiply) {
    const auto& [sequence, times] = left.is_integer() ? std::pair(right, left) : std::pair(left, right);
    if (times.is_integer() && (sequence.is_string() || sequence.is_list_or_tuple())) {
      return repeat(sequence, times.integer());
    }
  }
  if (op == Operator::modulo && left.is_string()) return format_with_percent(left, right);
  fail_operands(op, left, right);
}

bool compare(Operator op, const Value& left, const Value& right) {
  if (op == Operator::equal || op == Operator::not_equal) return (left == right) == (op == Operator::equal);
  if (op == Operator::in || op == Operator::not_in) return contains(right, left) == (op == Operator::in);
  const std::partial_ordering ordering = order(op, left, right);
  if (std::is_eq(ordering)) return op == Operator::less_or_equal || op == Operator::greater_or_equal;
  return op == Operator::less || op == Operator::less_or_equal ? std::is_lt(ordering) : std::is_gt(ordering);
}

Value negate(const Value& value) {
  if (value.is_integer()) return calculate_integers(Operator::subtract, 0, value.integer());
  return -value.number();
}

bool is_iterable(const Value& value) {
  return value.has_items() || value.is_string() || value.is_dict() || value.is_undefined();
}

int64_t length(const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) return count_characters(value.view());
  if (!is_iterable(value) || value.kind() == Kind::generator) value.fail_expected("a value with a length");
  return static_cast<int64_t>(value.is_dict() ? value.dict().size() : value.items().size());
}

Value iterate(const Value& value) {
  if (!is_iterable(value)) value.fail_expected("something to iterate over");
  if (value.is_dict()) return value.dict().keys();
  Items result;
  if (value.kind() == Kind::generator) {
    const Items& rest = value.items();
    while (rest.consumed < rest.size()) result.push(rest[rest.consumed++]);
  } else if (value.is_string()) {
    const Text& text = value.text();
    for (size_t at = 0; at < text.size(); at = next_character(text.view(), at)) {
      result.push(text.slice(at, next_character(text.view(), at)));
    }
  } else if (value.has_items()) {
    return value;
  }
  return result;
}

std::optional<Value> find_item(const Value& value, const Value& key) {
  if (value.is_dict()) {
    const Value* found = key.kind() == Kind::list || key.is_dict() ? nullptr : value.dict().find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  const bool indexed = value.is_string() || value.is_list_or_tuple() || value.kind() == Kind::range;
  if (!indexed || !key.is_integer()) return std::nullopt;
  const int64_t size = length(value);
  const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
  if (index < 0 || index >= size) return std::nullopt;
  return value.is_string() ? slice(value, index, index + 1) : value.items()[index];
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_string() && !value.is_list_or_tuple() && value.kind() != Kind::range) {
    value.fail_expected("a string or a list to slice");
  }
  const Stride stride(length(value), start, stop, step);
  if (value.is_string()) return value.with_text(slice_text(value.text(), stride));
  Items result;
  for (int64_t i = 0; i < stride.count; ++i) result.push(value.items()[stride.first + i * stride.step]);
  return {std::move(result), value.kind() == Kind::tuple ? Kind::tuple : Kind::list};
}

Items sorted(const Items& items, const SortKey& key, bool reverse) {
  Items keys;
  for (const Value& item : items) keys.push(key ? key(item) : item);
  std::vector<size_t> places(items.size());
  std::iota(places.begin(), places.end(), 0);
  const Operator before = reverse ? Operator::greater : Operator::less;
  std::stable_sort(places.begin(), places.end(),
                   [&](size_t a, size_t b) { return compare(before, keys[a], keys[b]); });
  Items result;
  for (const size_t place : places) result.push(items[place]);
  return result;
}

}  // namespace treadle::jinja
