#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::jinja {

struct Token {
  enum class Kind : uint8_t { text, name, string, integer, real, symbol, end };

  Kind kind;
  std::string text;  ///< A string's value; otherwise the spelling. Tag delimiters are symbols.
  int line;
};

/// Throws "<name>:<line>: <message>" as one line.
[[noreturn]] void fail_at(std::string_view name, int line, std::string_view message);

/// A template's tokens, with white space trimmed as under `trim_blocks` and `lstrip_blocks`.
class Tokens {
 public:
  Tokens(std::string_view source, std::string name);

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  int line() const { return peek().line; }

  /// Whether the token is this symbol or name.
  bool at(std::string_view spelling, size_t ahead = 0) const;
  bool at_any(std::initializer_list<std::string_view> spellings) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  const std::string& expect_name();

  [[noreturn]] void fail_here(std::string_view message) const;
  [[noreturn]] void fail_expected(std::string_view expected) const;

 private:
  std::string name_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
};

}  // namespace treadle::jinja
