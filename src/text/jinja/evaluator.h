#pragma once

#include "text/jinja/budget.h"
#include "text/jinja/objects.h"
#include "text/jinja/syntax.h"

namespace treadle::jinja {

/// The variables of a loop pass, a macro call or another block; the rest are looked up in `parent`.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  const Value* find(Symbol symbol) const;
  void set(Symbol symbol, Value value);
  void clear() { variables_.clear(); }

  /// For a macro that is defined here, and might be carried out of the block in a namespace.
  std::weak_ptr<const Scope> handle();

 private:
  const Scope* parent_;
  std::vector<std::pair<Symbol, Value>> variables_;
  std::shared_ptr<const Scope> lifetime_;  ///< Owns nothing; it expires with this scope.
};

/// Evaluates the expressions of one rendering.
class Evaluator {
 public:
  Evaluator(const Program& program, const Dict& variables, Budget& budget);

  Value evaluate(const Expression& expression, const Scope& scope);
  /// Evaluates a block's filters on the text that the block has rendered.
  Value evaluate_filters(const Expression& filters, const Scope& scope, Text captured);
  /// Evaluates a call expression with `extra` as further named arguments.
  Value call(const Expression& expression, const Scope& scope, Dict extra = {});
  void assign(const Expression& target, const Value& value, Scope& scope);

  NamespacePool& namespaces() { return namespaces_; }
  /// The line that was worked on last, for errors.
  int line() const { return line_; }

 private:
  Value operand(const Expression& parent, size_t index, const Scope& scope);
  Arguments arguments(const Expression& call, const Scope& scope, Dict named = {});
  Value builtin(const Expression& expression, const Scope& scope);
  Value collection(const Expression& expression, const Scope& scope);
  Value access(const Expression& expression, const Scope& scope);
  Value arithmetic(const Expression& expression, const Scope& scope);
  Value comparison(const Expression& chain, const Scope& scope);
  Value concatenation(const Expression& expression, const Scope& scope);
  Value logic(const Expression& expression, const Scope& scope);

  Budget& budget_;
  NamespacePool namespaces_;
  std::vector<Value> globals_;  ///< By symbol.
  Value captured_;
  int line_ = 1;
};

}  // namespace treadle::jinja
