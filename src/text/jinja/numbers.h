#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace treadle::jinja {

/// Python's `int(text, base)`, where base 0 goes by the prefix. Fails for a number beyond 64 bits.
std::optional<int64_t> parse_integer(std::string_view text, int64_t base = 10);

/// Python's `float(text)`.
std::optional<double> parse_real(std::string_view text);

/// Fails for a number beyond 64 bits.
int64_t truncate_to_integer(double value);

/// Python's `round`: the exact value decides, and ties go to the even digit.
double round_to_digits(double value, int64_t digits);

}  // namespace treadle::jinja
