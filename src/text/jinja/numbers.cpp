#include "text/jinja/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "text/jinja/unicode.h"

namespace treadle::jinja {
namespace {

/// Drops what Python allows and `from_chars` does not: outer space, a plus sign, underscores between digits.
std::string bare_number(std::string_view text) {
  text.remove_prefix(skip_forward(text, 0, is_space));
  text = text.substr(0, skip_backward(text, text.size(), is_space));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string bare;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool inner =
        i > 0 && i + 1 < text.size() && is_alphanumeric(text[i - 1]) && is_alphanumeric(text[i + 1]);
    if (text[i] != '_' || !inner) bare += text[i];
  }
  return bare;
}

}  // namespace

std::optional<int64_t> parse_integer(std::string_view text, int64_t base) {
  std::string bare = bare_number(text);
  const size_t start = bare.starts_with('-') ? 1 : 0;
  for (const auto& [letters, radix] : {std::pair("bB", 2), std::pair("oO", 8), std::pair("xX", 16)}) {
    const bool prefixed = bare[start] == '0' && bare.find_first_of(letters) == start + 1;
    if (prefixed && (base == 0 || base == radix)) {
      bare.erase(start, 2);
      base = radix;
    }
  }
  if (base == 0) base = 10;
  if (base < 2 || base > 36) return std::nullopt;
  int64_t value = 0;
  const char* end = bare.data() + bare.size();
  const auto result = std::from_chars(bare.data(), end, value, static_cast<int>(base));
  if (result.ptr != end || result.ec == std::errc::invalid_argument) return std::nullopt;
  if (result.ec != std::errc()) fail("an integer does not fit in 64 bits");
  return value;
}

std::optional<double> parse_real(std::string_view text) {
  const std::string bare = bare_number(text);
  double value = 0;
  const char* end = bare.data() + bare.size();
  const auto result = std::from_chars(bare.data(), end, value);
  if (result.ptr != end || result.ec == std::errc::invalid_argument) return std::nullopt;
  if (result.ec == std::errc()) return value;
  const bool underflow = bare.find('-', 1) != std::string::npos;
  return std::copysign(underflow ? 0.0 : HUGE_VAL, bare.starts_with('-') ? -1.0 : 1.0);
}

int64_t truncate_to_integer(double value) {
  if (std::isnan(value) || std::abs(value) >= 0x1p63) fail("{} does not fit in a 64-bit integer", value);
  return static_cast<int64_t>(value);
}

double round_to_digits(double value, int64_t digits) {
  constexpr int64_t kMostDigits = 308;
  digits = std::clamp(digits, -kMostDigits, kMostDigits);
  if (digits >= 0) return parse_real(fmt::format("{:.{}f}", value, digits)).value_or(value);
  const double unit = std::pow(10.0, -digits);
  return std::nearbyint(value / unit) * unit;
}

}  // namespace treadle::jinja
