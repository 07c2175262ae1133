#include "cli/flags.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "cli/completions.h"
#include "cli/terminal.h"
#include "core/error.h"

namespace treadle {
namespace {

template <typename T>
T parse_number(std::string_view text, std::string_view expected) {
  T value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, value);
  if (result.ec == std::errc::result_out_of_range) fail("{} is out of range", text);
  if (result.ec != std::errc() || result.ptr != end || std::isnan(value))
    fail("expected {}, not '{}'", expected, text);
  return value;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<size_t> costs(right.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : left) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i < costs.size(); ++i) {
      const size_t cost =
          std::min({diagonal + (letter == right[i - 1] ? 0 : 1), costs[i] + 1, costs[i - 1] + 1});
      diagonal = std::exchange(costs[i], cost);
    }
  }
  return costs.back();
}

bool looks_like_flag(std::string_view argument) {
  return argument.size() > 1 && argument[0] == '-' &&
         (argument[1] == '-' || std::isalpha(static_cast<unsigned char>(argument[1])) != 0);
}

}  // namespace

void parse_value(std::string_view text, std::string& target) {
  target = text;
}

void parse_value(std::string_view text, int& target) {
  target = parse_number<int>(text, "a whole number");
}

void parse_value(std::string_view text, uint64_t& target) {
  // A negative seed wraps around, as it does in a request.
  target = text.starts_with('-') ? parse_number<int64_t>(text, "a whole number")
                                 : parse_number<uint64_t>(text, "a whole number");
}

void parse_value(std::string_view text, float& target) {
  target = parse_number<float>(text, "a number");
}

void parse_value(std::string_view text, double& target) {
  target = parse_number<double>(text, "a number");
}

void parse_value(std::string_view text, bool& target) {
  const std::string word = lower_case(text);
  target = word == "true" || word == "t" || word == "1" || word == "yes" || word == "on";
  if (!target && word != "false" && word != "f" && word != "0" && word != "no" && word != "off") {
    fail("expected true or false, not '{}'", text);
  }
}

size_t parse_bytes(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  std::string unit = lower_case(text.substr(digits));
  std::erase(unit, ' ');
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  if (digits == 0 || (!unit.empty() && (power == 0 || (unit.size() > 1 && !binary)))) {
    fail("expected a size such as 500MB or 8GB, not '{}'", text);
  }
  const double bytes =
      parse_number<double>(text.substr(0, digits), "a size") * std::pow(binary ? 1024 : 1000, power);
  if (bytes > 1e18) fail("{} is out of range", text);
  return static_cast<size_t>(bytes);
}

std::string suggestion(std::string_view name, std::span<const std::string> known, std::string otherwise) {
  size_t nearest = 3;
  for (const std::string& candidate : known) {
    const bool shortened = name.size() > 4 && candidate.starts_with(name);
    const size_t distance = shortened ? 1 : edit_distance(candidate, name);
    if (distance >= std::min(nearest, (candidate.size() + 1) / 2)) continue;
    nearest = distance;
    otherwise = fmt::format("did you mean {}?", candidate);
  }
  return otherwise;
}

void Flags::add_count(std::string_view declaration, int& target, int least, std::string_view help) {
  const auto setter = [&target, least](std::string_view text) {
    parse_value(text, target);
    if (target < least) fail("must be at least {}, not {}", least, target);
  };
  add_action(declaration, setter, help);
}

void Flags::add_action(std::string_view declaration, Setter setter, std::string_view help) {
  Flag flag{.takes_many = declaration.ends_with("..."),
            .setter = std::move(setter),
            .declaration = std::string(declaration),
            .help = std::string(help)};
  for (size_t start = 0; start < declaration.size();) {
    const size_t end = std::min(declaration.find_first_of(", ", start), declaration.size());
    const std::string_view word = declaration.substr(start, end - start);
    if (word.starts_with('-')) flag.names.emplace_back(word);
    flag.takes_value |= !word.empty() && !word.starts_with('-');
    start = end + 1;
  }
  flags_.push_back(std::move(flag));
  help_ += fmt::format("  {:<34} {}\n", declaration, help);
}

void Flags::add_operands(std::string_view usage, std::vector<std::string>& target,
                         std::function<std::vector<std::string>()> candidates) {
  operands_ = {fmt::format(" {}", usage), &target, std::move(candidates)};
}

void Flags::section(std::string_view title) {
  help_ += fmt::format("\n{}:\n", title);
}

bool Flags::has(std::string_view name) const {
  return std::ranges::any_of(flags_, [&](const Flag& flag) { return flag.is_named(name); });
}

std::vector<std::string> Flags::names() const {
  std::vector<std::string> names;
  for (const Flag& flag : flags_) names.insert(names.end(), flag.names.begin(), flag.names.end());
  return names;
}

bool Flags::Flag::is_named(std::string_view name) const {
  return std::ranges::count(names, name) > 0;
}

const Flags::Flag& Flags::find(std::string_view name) const {
  for (const Flag& flag : flags_) {
    if (flag.is_named(name)) return flag;
  }
  fail("'treadle {}' has no {} '{}'; {}", command_, looks_like_flag(name) ? "flag" : "argument", name,
       suggestion(name, names(), fmt::format("see 'treadle {} --help'", command_)));
}

void Flags::set(const Flag& flag, std::string_view source, std::string_view value) {
  try {
    flag.setter(value);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", source, error.what());
  }
  given_[flag.names[0]] = value;
}

void Flags::complete(std::span<const std::string> words) const {
  const std::string& typed = words.back();
  words = words.first(words.size() - 1);
  if (!words.empty() && has(words.back())) {
    const Flag& flag = find(words.back());
    if (flag.takes_value) return offer_values(typed, flag.declaration, flag.help);
  }
  if (operands_.target != nullptr && !typed.starts_with('-')) {
    std::ranges::remove_copy_if(words, std::back_inserter(*operands_.target), looks_like_flag);
    for (const std::string& candidate : operands_.candidates()) offer(typed, candidate);
    return;
  }
  for (const Flag& flag : flags_) {
    for (const std::string& name : flag.names) offer(typed, name, flag.help);
  }
  offer(typed, "--help", "Show the flags and examples");
}

bool Flags::parse(std::span<const std::string> arguments) {
  if (arguments.size() > 1 && arguments[0] == kComplete) {
    complete(arguments.subspan(1));
    return false;
  }
  for (size_t next = 0; next < arguments.size();) {
    const std::string_view argument = arguments[next++];
    if (argument == "--help" || argument == "-h") {
      print(fmt::format("Usage: treadle {}{}{}\n\n{}\n{}\nExamples:\n{}", command_, operands_.usage,
                        flags_.empty() ? "" : " [flags]", about_, help_, examples_));
      return false;
    }
    if (operands_.target != nullptr && !looks_like_flag(argument)) {
      operands_.target->emplace_back(argument);
      continue;
    }
    const size_t equals = argument.starts_with("--") ? argument.find('=') : std::string_view::npos;
    const std::string_view name = argument.substr(0, equals);
    const Flag& flag = find(name);
    if (!flag.takes_value) {
      if (equals != std::string_view::npos) fail("{} takes no value", name);
      set(flag, name, "true");
    } else if (equals != std::string_view::npos) {
      set(flag, name, argument.substr(equals + 1));
    } else {
      if (next == arguments.size()) fail("{} needs a value", name);
      do {
        set(flag, name, arguments[next++]);
      } while (flag.takes_many && next < arguments.size() && !looks_like_flag(arguments[next]));
    }
  }
  return true;
}

void Flags::read_environment() {
  for (const Flag& flag : flags_) {
    std::string variable = "TREADLE_" + flag.names[0].substr(2);
    for (char& letter : variable)
      letter = letter == '-' ? '_' : static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    const char* found = std::getenv(variable.c_str());
    std::string_view value = found == nullptr ? "" : found;
    if (value.ends_with('\r'))
      value.remove_suffix(1);  // A shell leaves it there when it reads a file from Windows.
    if (given(flag.names[0]) || value.empty()) continue;
    bool wanted = true;
    if (!flag.takes_value) {
      set({flag.names, false, false, [&](std::string_view text) { parse_value(text, wanted); }}, variable,
          value);
      given_.erase(flag.names[0]);
    }
    if (wanted) set(flag, variable, flag.takes_value ? value : "true");
  }
}

void Flags::require_with(std::string_view name, std::string_view needed) const {
  if (given(name) && !given(needed)) fail("{} has no effect without {}", name, needed);
}

void Flags::forbid_with(std::string_view name, std::string_view other) const {
  if (given(name) && given(other)) fail("{} and {} cannot be used together", name, other);
}

}  // namespace treadle
