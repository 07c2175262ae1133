// Jinja's tests: what follows `is`.

#include <array>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

using Kind = Value::Kind;

template <Kind kKind>
Value has_kind(const Call& call) {
  return call.self.kind() == kKind;
}

template <Operator kOperator>
Value compares(const Call& call) {
  return compare(kOperator, call.self, call[0]);
}

template <bool (*kTest)(char32_t)>
Value has_case(const Call& call) {
  return has_only_case(to_text(call.self).view(), kTest);
}

Value leaves_remainder(const Value& value, const Value& divisor, const Value& remainder) {
  return calculate(Operator::modulo, value, divisor) == remainder;
}

Value is_sequence(const Call& call) {
  return is_iterable(call.self) && call.self.kind() != Kind::view && call.self.kind() != Kind::generator;
}

Value is_callable(const Call& call) {
  return call.self.is_undefined() || (call.self.object() != nullptr && call.self.object()->is_callable());
}

template <const Builtin* (*kFind)(std::string_view)>
Value names_builtin(const Call& call) {
  return call.self.is_string() && kFind(call.self.view()) != nullptr;
}

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", "", [](const Call& call) -> Value { return !call.self.is_undefined(); }},
    {"undefined", "", has_kind<Kind::undefined>},
    {"none", "", has_kind<Kind::none>},
    {"boolean", "", has_kind<Kind::boolean>},
    {"integer", "", has_kind<Kind::integer>},
    {"float", "", has_kind<Kind::real>},
    {"string", "", has_kind<Kind::string>},
    {"mapping", "", has_kind<Kind::dict>},
    {"number", "", [](const Call& call) -> Value { return call.self.is_number(); }},
    {"true", "", [](const Call& call) -> Value { return call.self.is_same_as(true); }},
    {"false", "", [](const Call& call) -> Value { return call.self.is_same_as(false); }},
    {"sameas", "other", [](const Call& call) -> Value { return call.self.is_same_as(call[0]); }},
    {"iterable", "", [](const Call& call) -> Value { return is_iterable(call.self); }},
    {"sequence", "", is_sequence},
    {"callable", "", is_callable},
    {"escaped", "", [](const Call& call) -> Value { return call.self.is_markup(); }},
    {"lower", "", has_case<is_lower>},
    {"upper", "", has_case<is_upper>},
    {"odd", "", [](const Call& call) { return leaves_remainder(call.self, 2, 1); }},
    {"even", "", [](const Call& call) { return leaves_remainder(call.self, 2, 0); }},
    {"divisibleby", "num", [](const Call& call) { return leaves_remainder(call.self, call[0], 0); }},
    {"filter", "", names_builtin<find_filter>},
    {"test", "", names_builtin<find_test>},
    {"in", "seq", compares<Operator::in>},
    {"==", "other", compares<Operator::equal>},
    {"eq", "other", compares<Operator::equal>},
    {"equalto", "other", compares<Operator::equal>},
    {"!=", "other", compares<Operator::not_equal>},
    {"ne", "other", compares<Operator::not_equal>},
    {"<", "other", compares<Operator::less>},
    {"lt", "other", compares<Operator::less>},
    {"lessthan", "other", compares<Operator::less>},
    {"<=", "other", compares<Operator::less_or_equal>},
    {"le", "other", compares<Operator::less_or_equal>},
    {">", "other", compares<Operator::greater>},
    {"gt", "other", compares<Operator::greater>},
    {"greaterthan", "other", compares<Operator::greater>},
    {">=", "other", compares<Operator::greater_or_equal>},
    {"ge", "other", compares<Operator::greater_or_equal>},
});

}  // namespace

const Builtin* find_test(std::string_view name) {
  return find_builtin(kTests, name);
}

}  // namespace treadle::jinja
