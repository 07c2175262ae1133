// Filters that convert one value or work on a number.

#include <array>
#include <cmath>

#include "core/error.h"
#include "text/jinja/attributes.h"
#include "text/jinja/builtins.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace treadle::jinja {
namespace {

Value default_filter(const Call& call) {
  const bool missing = call.self.is_undefined() || (call[1].truthy() && !call.self.truthy());
  return missing ? call.get(0, "") : call.self;
}

std::optional<double> to_real(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.number();
  return value.is_string() ? parse_real(value.view()) : std::nullopt;
}

Value float_filter(const Call& call) {
  const std::optional<double> real = to_real(call.self);
  return real ? Value(*real) : call.get(0, 0.0);
}

Value int_filter(const Call& call) {
  if (call.self.is_integer()) return call.self.integer();
  if (call.self.is_string()) {
    if (const auto integer = parse_integer(call.self.view(), call.get(1, 10).integer())) return *integer;
  }
  const std::optional<double> real = to_real(call.self);
  return real && std::isfinite(*real) ? Value(truncate_to_integer(*real)) : call.get(0, 0);
}

Value abs_filter(const Call& call) {
  if (!call.self.is_integer()) return std::abs(call.self.number());
  return call.self.integer() < 0 ? negate(call.self) : Value(call.self.integer());
}

Value round_filter(const Call& call) {
  const int64_t digits = call.get(0, 0).integer();
  const Value method = call.get(1, "common");
  const double value = call.self.number();
  if (method == "common") {
    if (!call.self.is_integer()) return round_to_digits(value, digits);
    return digits >= 0 ? call.self.integer() : truncate_to_integer(round_to_digits(value, digits));
  }
  if (method != "ceil" && method != "floor") fail("round's method must be common, ceil or floor");
  const double scale = std::pow(10.0, digits);
  const double whole = method == "ceil" ? std::ceil(value * scale) : std::floor(value * scale);
  return whole == 0 ? 0.0 : whole / scale;
}

Value file_size(const Call& call) {
  const std::optional<double> bytes = to_real(call.self);
  if (!bytes) call.self.fail_expected("a number");
  const bool binary = call[0].truthy();
  const double base = binary ? 1024 : 1000;
  if (*bytes == 1) return "1 Byte";
  if (*bytes < base) return fmt::format("{} Bytes", truncate_to_integer(*bytes));
  const std::string_view prefixes = binary ? "KMGTPEZY" : "kMGTPEZY";
  size_t index = 0;
  double unit = base;
  for (; index + 1 < prefixes.size() && *bytes >= unit * base; ++index) unit *= base;
  return fmt::format("{:.1f} {}{}", *bytes / unit, prefixes[index], binary ? "iB" : "B");
}

// The parameters are those of transformers' own filter, which differs from Jinja's.
Value to_json_filter(const Call& call) {
  JsonStyle style{.ensure_ascii = call[0].truthy(), .sort_keys = call[3].truthy()};
  if (!call[1].is_none()) {
    style.indent = call[1].is_string() ? call[1].text() : Text(" ").repeated(call[1].integer());
    style.item_separator = Text(",");
  }
  if (!call[2].is_none()) {
    const Value separators = iterate(call[2]);
    if (separators.items().size() != 2) fail("tojson takes two separators");
    style.item_separator = separators.items()[0].text();
    style.key_separator = separators.items()[1].text();
  }
  return to_json(call.self, style);
}

Value attr_filter(const Call& call) {
  return find_attribute(call.self, call[0]).value_or(Value::undefined(call[0]));
}

Value escape_filter(const Call& call) {
  return escape_html(call.self);
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"default", "default_value? boolean?", default_filter},
    {"d", "default_value? boolean?", default_filter},
    {"string", "", [](const Call& call) { return to_string_value(call.self); }},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", to_json_filter},
    {"safe", "", [](const Call& call) { return Value::markup(to_text(call.self)); }},
    {"escape", "", escape_filter},
    {"e", "", escape_filter},
    {"forceescape", "", [](const Call& call) { return escape_html(to_text(call.self)); }},
    {"int", "default? base?", int_filter},
    {"float", "default?", float_filter},
    {"abs", "", abs_filter},
    {"round", "precision? method?", round_filter},
    {"filesizeformat", "binary?", file_size},
    {"attr", "name", attr_filter},
});

}  // namespace

std::span<const Builtin> scalar_filters() {
  return kFilters;
}

}  // namespace treadle::jinja
