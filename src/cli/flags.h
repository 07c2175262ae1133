#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {

/// Each throws an error that says what was expected.
void parse_value(std::string_view text, std::string& target);
void parse_value(std::string_view text, int& target);
void parse_value(std::string_view text, uint64_t& target);
void parse_value(std::string_view text, float& target);
void parse_value(std::string_view text, double& target);
void parse_value(std::string_view text, bool& target);
/// A number of bytes, perhaps with K, M, G or T (powers of ten, B optional) or KiB, MiB, GiB, TiB.
size_t parse_bytes(std::string_view text);

/// "did you mean ...?" if one of `known` is close to `name`, and `otherwise` if none is.
std::string suggestion(std::string_view name, std::span<const std::string> known, std::string otherwise);

template <typename T>
void parse_value(std::string_view text, std::optional<T>& target) {
  parse_value(text, target.emplace());
}

template <typename T>
void parse_value(std::string_view text, std::vector<T>& target) {
  parse_value(text, target.emplace_back());
}

/// The flags of one command. A flag is declared as its help shows it: "--max-tokens, -m N" takes a value,
/// "--stop TEXT..." takes one or more, and "--json" takes none. Any may be repeated.
class Flags {
 public:
  using Setter = std::function<void(std::string_view)>;

  /// `about` opens the help, and `examples` closes it.
  Flags(std::string command, std::string about, std::string examples)
      : command_(std::move(command)), about_(std::move(about)), examples_(std::move(examples)) {}

  template <typename T>
  void add(std::string_view declaration, T& target, std::string_view help) {
    add_action(
        declaration, [&target](std::string_view text) { parse_value(text, target); }, help);
  }
  /// A whole number of at least `least`.
  void add_count(std::string_view declaration, int& target, int least, std::string_view help);
  /// A flag without a value gives its setter "true".
  void add_action(std::string_view declaration, Setter setter, std::string_view help);
  /// Collects the arguments that are not flags. `candidates` gives those that may come next, for a shell.
  void add_operands(std::string_view usage, std::vector<std::string>& target,
                    std::function<std::vector<std::string>()> candidates);
  /// Heads the flags that follow in the help.
  void section(std::string_view title);

  /// Returns false if it printed the help or completions, so that there is nothing left to do.
  bool parse(std::span<const std::string> arguments);
  /// Sets each flag that was not given from its variable: --max-tokens from TREADLE_MAX_TOKENS.
  void read_environment();

  /// Sets a flag from elsewhere than the command line; an error names `source`.
  void set(std::string_view name, std::string_view source, std::string_view value) {
    set(find(name), source, value);
  }

  bool has(std::string_view name) const;
  std::vector<std::string> names() const;
  /// By a flag's first name.
  bool given(std::string_view name) const { return given_.contains(name); }
  /// The last value of a flag that was given.
  const std::string& value_of(std::string_view name) const { return given_.find(name)->second; }
  /// Acts as if the flag had been typed.
  void give(std::string_view name, std::string_view value) { set(find(name), name, value); }
  /// Throws if `name` was given without `needed`, which would leave it without effect.
  void require_with(std::string_view name, std::string_view needed) const;
  void forbid_with(std::string_view name, std::string_view other) const;

 private:
  struct Flag {
    std::vector<std::string> names;
    bool takes_value;
    bool takes_many;
    Setter setter;
    std::string declaration;
    std::string help;

    bool is_named(std::string_view name) const;
  };

  const Flag& find(std::string_view name) const;
  void set(const Flag& flag, std::string_view source, std::string_view value);
  void complete(std::span<const std::string> words) const;

  std::string command_;
  std::string about_;
  std::string examples_;
  std::string help_;
  std::vector<Flag> flags_;
  struct {
    std::string usage;
    std::vector<std::string>* target = nullptr;
    std::function<std::vector<std::string>()> candidates;
  } operands_;
  std::map<std::string, std::string, std::less<>> given_;
};

}  // namespace treadle
