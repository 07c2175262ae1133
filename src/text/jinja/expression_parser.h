#pragma once

#include <unordered_map>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace treadle::jinja {

/// Parses expressions with Jinja's precedence, and numbers the names in them.
class ExpressionParser {
 public:
  using Rule = Expression (ExpressionParser::*)();

  struct Complaint {
    int line;
    std::string message;
  };

  /// Counts one level of nesting for as long as it lives, so that parsing cannot overflow the stack.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(Tokens& tokens);

  Expression expression();
  /// Leaves a following `if` to the caller.
  Expression unconditional();
  /// One expression, or a tuple of them without brackets.
  Expression expressions(Rule rule = &ExpressionParser::expression);
  /// What `for`, `set` and `with` assign to.
  Expression target();
  /// The filter whose name comes next, applied to `subject`.
  Expression filter(Expression subject);

  Symbol symbol(const std::string& name);
  const std::vector<Value>& names() const { return names_; }
  /// How often the variable has been mentioned so far.
  int mentions(Symbol symbol) const { return mentions_[symbol]; }

  /// Uses of filters and tests that do not exist. Jinja forgives those under a condition until they run.
  std::vector<Complaint> unknown_builtins;

 private:
  using Kind = Expression::Kind;

  Expression node(Kind kind, Value value = {}) const;
  Expression wrap(Kind kind, Expression first) const;
  void add(Expression& parent, Expression operand) const;
  std::optional<Operator> accept_operator(Operator first, Operator last);
  Expression arithmetic(Rule operand, Operator first, Operator last);
  Expression series(Kind kind, std::string_view separator, Rule operand);

  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression signed_operand();
  Expression postfixed();
  Expression primary();
  Expression named_operand();
  Expression number();
  Expression collection(Kind kind, std::string_view closer);
  Expression member(Expression subject);
  Expression subscript(Expression subject);
  Expression call(Expression callee);
  Expression test(Expression subject);
  Expression builtin(Expression subject, std::string_view family, const Builtin* (*find)(std::string_view));
  void arguments(Expression& call);
  void check_target(const Expression& target) const;

  Tokens& tokens_;
  int depth_ = 0;
  std::unordered_map<std::string, Symbol> symbols_;
  std::vector<Value> names_;
  std::vector<int> mentions_;
};

}  // namespace treadle::jinja
