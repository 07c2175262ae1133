#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace treadle {

namespace grammar {
class Lexeme;
struct Node;

constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();
}  // namespace grammar

/// A set of outputs, to which a Matcher holds a model. It never changes, so threads may share it.
struct Grammar;

/// Roughly, in bytes.
size_t memory_of(const Grammar& whole);

/// A part of a grammar. It belongs to the builder that made it, and may be used any number of times.
using Rule = int32_t;

/// How values are spelt, for the dialects of JSON in which models call tools. The default is JSON.
struct JsonStyle {
  /// If set, strings stand unescaped between two of these, which may be the empty literal.
  std::optional<Rule> quote;
  std::string unquotable;  ///< What such strings must not contain.
  bool bare_keys = false;
  bool python_constants = false;  ///< True, False and None.
  bool whitespace = true;         ///< Between the parts of objects and arrays; never around the whole value.
};

/// Composes a grammar. Text is always valid UTF-8, and never matches a special token.
class GrammarBuilder {
 public:
  GrammarBuilder();
  GrammarBuilder(const GrammarBuilder&) = delete;
  GrammarBuilder& operator=(const GrammarBuilder&) = delete;
  ~GrammarBuilder();

  Rule literal(std::string_view text);
  Rule one_of(const std::vector<std::string_view>& texts);
  /// Exactly this token, special or not.
  Rule token(int32_t id);
  Rule sequence(std::vector<Rule> parts);
  /// With no options it matches nothing, and whatever needs it is left out of the grammar.
  Rule choice(std::vector<Rule> options);
  Rule repeat(Rule part, int32_t least = 0, int32_t most = grammar::kUnbounded);
  Rule optional(Rule part) { return repeat(part, 0, 1); }

  /// Nothing, a space, or a line break with a bounded indentation.
  Rule whitespace();
  Rule any_text();
  /// Free text up to and including the first `terminator`.
  Rule text_through(std::string_view terminator);
  /// Text that the pattern matches as a whole.
  Rule regex(std::string_view pattern);

  /// A value that is valid under a JSON Schema. Errors name a place in it, starting with `path`.
  Rule json(const Json& schema, std::string_view path = "schema", const JsonStyle& style = {});
  /// As above for a part of the document `root`, in which `$ref` is resolved.
  Rule json(const Json& schema, const Json& root, std::string_view path, const JsonStyle& style = {});

  Rule lexeme(grammar::Lexeme lexeme);
  /// For recursion: a rule that can be used at once and defined later. It must not begin with itself.
  Rule declare() { return choice({}); }
  void define(Rule declared, Rule definition);

  /// Throws if no output matches `root`. The builder is spent afterwards.
  std::shared_ptr<const Grammar> build(Rule root, std::string_view name = "the grammar");

 private:
  Rule add(grammar::Node node);

  std::unique_ptr<Grammar> grammar_;
  std::optional<Rule> whitespace_;
};

}  // namespace treadle
