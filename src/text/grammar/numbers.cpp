#include "text/grammar/numbers.h"

#include <charconv>
#include <cmath>
#include <numeric>

#include "text/grammar/regex.h"

namespace treadle::grammar {
namespace {

/// In characters. It also keeps a model from writing digits for ever.
constexpr int kLongestNumber = 40;

constexpr std::string_view kWhole = R"(0|-?[1-9]\d*)";
constexpr std::string_view kReal =
    R"(-?((0|[1-9]\d*)(\.\d+)?|[1-9](\.\d+)?[eE](-(\d\d?|[0-2]\d\d|3[01]\d|32[0-3])|\+?(\d\d?|[0-2]\d\d|30[0-7]))))";

long double value_of(const Json& number) {
  return number.is_integer() ? static_cast<long double>(number.as_integer()) : number.as_number();
}

/// The shortest digits that read back as a magnitude, which is a double or a whole number.
std::string digits_of(long double magnitude, std::chars_format format) {
  char buffer[400];
  const auto narrow = static_cast<double>(magnitude);
  const std::to_chars_result result = narrow == magnitude
                                          ? std::to_chars(buffer, std::end(buffer), narrow, format)
                                          : std::to_chars(buffer, std::end(buffer), magnitude, format);
  return {buffer, result.ptr};
}

std::pair<std::string, std::string> split_at(const std::string& text, char separator) {
  const size_t place = text.find(separator);
  return {text.substr(0, place), place == std::string::npos ? "" : text.substr(place + 1)};
}

// The functions below write patterns. They may match malformed numbers too, which the syntax then removes.

/// Digit strings that, from the left, reach `digits` and go on with `equal`, or pass it and go on as `passed`
/// says for the number of places that are left.
std::string compared(std::string_view digits, std::string_view equal, std::string (*passed)(size_t)) {
  if (digits.empty()) return std::string(equal);
  std::string same = digits[0] + compared(digits.substr(1), equal, passed);
  if (digits[0] == '9') return same;
  return fmt::format("([{}-9]{}|{})", static_cast<char>(digits[0] + 1), passed(digits.size() - 1), same);
}

constexpr std::string_view kNothing = "$.";

std::string wholes_above(std::string_view whole) {
  const auto places = [](size_t count) { return fmt::format(R"(\d{{{}}})", count); };
  return fmt::format(R"(([1-9]\d{{{},}}|{}))", whole.size(), compared(whole, kNothing, places));
}

std::string decimals_from(const std::string& bound, bool inclusive) {
  auto [whole, fraction] = split_at(bound, '.');
  if (whole.size() > kLongestNumber) return std::string(kNothing);
  if (fraction.size() > kLongestNumber) fraction.resize(kLongestNumber);  // No output gets this far.
  const auto any_digits = [](size_t) { return std::string(R"(\d*)"); };
  const std::string fractions = compared(fraction, inclusive ? R"(\d*)" : R"(0*[1-9]\d*)", any_digits);
  return fmt::format(R"(({}(\.\d+)?|{}(\.{}){}))", wholes_above(whole), whole, fractions,
                     inclusive && fraction.empty() ? "?" : "");
}

std::string exponents_above(int exponent) {
  if (exponent >= 0) return R"(\+?0*)" + wholes_above(std::to_string(exponent));
  std::string pattern = R"((\+?\d+|-0*(0)";
  for (int smaller = 1; smaller < -exponent; ++smaller) pattern += fmt::format("|{}", smaller);
  return pattern + "))";
}

std::string magnitudes_from(long double bound, bool inclusive) {
  const std::string plain = decimals_from(digits_of(bound, std::chars_format::fixed), inclusive);
  if (bound == 0) return fmt::format("({}|.*[eE].*)", plain);
  const auto [mantissa, exponent_text] = split_at(digits_of(bound, std::chars_format::scientific), 'e');
  const int exponent = std::stoi(exponent_text);
  const std::string_view sign = exponent < 0 ? "-" : exponent > 0 ? R"(\+?)" : "[-+]?";
  return fmt::format(R"(({}|[\d.]+[eE]{}|{}[eE]{}0*{}))", plain, exponents_above(exponent),
                     decimals_from(mantissa, inclusive), sign, std::abs(exponent));
}

/// Keeps the numbers that lie at or beyond `bound`, when they are counted towards the sign `ahead`.
Dfa bounded(const Dfa& numbers, long double bound, std::string_view ahead, std::string_view behind,
            Budget& budget) {
  const std::string pattern =
      std::string(bound > 0 ? ahead : behind) + magnitudes_from(std::abs(bound), bound > 0);
  return combine(numbers, bound > 0 ? Combination::both : Combination::first_only,
                 compile_regex(pattern, Anchoring::whole, budget), budget);
}

Dfa multiples_of(int32_t divisor, Budget& budget) {
  budget.spend(divisor * Dfa::kStateCost);
  Dfa dfa{std::vector<Dfa::State>(divisor)};
  dfa.states[0] = {{{'-', '-', 0}}, true};
  for (int32_t remainder = 0; remainder < divisor; ++remainder) {
    for (char32_t digit = '0'; digit <= '9'; ++digit)
      dfa.states[remainder].append(
          {digit, digit, static_cast<int32_t>(remainder * 10 + digit - '0') % divisor});
  }
  return dfa;
}

}  // namespace

NumberRange::Value NumberRange::inclusive(const Json& bound, bool exclusive, int inwards) const {
  const Value value = value_of(bound);
  if (!exclusive) return value;
  if (whole_ && std::abs(value) <= 0x1p63L)
    return (inwards > 0 ? std::floor(value) : std::ceil(value)) + inwards;
  // A reader rounds to a double, so digits that are only just inside might read as the bound itself.
  return std::nextafter(static_cast<double>(value), inwards * HUGE_VAL);
}

void NumberRange::restrict(const Json& schema) {
  const auto bound = [&](std::optional<Value>& limit, std::string_view plain, std::string_view strict,
                         int inwards) {
    for (const std::string_view keyword : {plain, strict}) {
      if (!schema[keyword].is_number()) continue;
      const bool exclusive = keyword == strict || schema[strict] == Json(true);  // The latter is draft 4's.
      const Value value = inclusive(schema[keyword], exclusive, inwards);
      if (!limit || value * inwards > *limit * inwards) limit = value;
    }
  };
  bound(lowest_, "minimum", "exclusiveMinimum", 1);
  bound(highest_, "maximum", "exclusiveMaximum", -1);
  if (const Json* divisor = schema.find("multipleOf")) {
    whole_ = true;
    divisor_ = std::lcm(divisor_, divisor->as_integer());
    if (divisor_ > kLargestDivisor) fail("multipleOf is supported up to {}", kLargestDivisor);
  }
}

bool NumberRange::contains(const Json& number) const {
  const Value value = value_of(number);
  return value >= lowest_.value_or(value) && value <= highest_.value_or(value) &&
         (!whole_ || std::fmod(value, divisor_) == 0);
}

Lexeme NumberRange::lexeme(Budget& budget) const {
  Dfa numbers = compile_regex(whole_ ? kWhole : kReal, Anchoring::whole, budget);
  if (std::isinf(lowest_.value_or(0)) || std::isinf(highest_.value_or(0))) fail("a bound leaves no number");
  if (lowest_) numbers = bounded(numbers, *lowest_, "", "-", budget);
  if (highest_) numbers = bounded(numbers, -*highest_, "-", "", budget);
  if (divisor_ > 1)
    numbers =
        combine(numbers, Combination::both, multiples_of(static_cast<int32_t>(divisor_), budget), budget);
  return {std::move(numbers), Spelling::bare, {.most = kLongestNumber}, budget};
}

}  // namespace treadle::grammar
