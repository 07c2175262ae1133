#include "text/jinja/evaluator.h"

#include "core/error.h"
#include "text/jinja/attributes.h"
#include "text/jinja/builtins.h"
#include "text/jinja/globals.h"
#include "text/jinja/printing.h"

namespace treadle::jinja {

using Kind = Expression::Kind;

const Value* Scope::find(Symbol symbol) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    for (const auto& [name, value] : scope->variables_) {
      if (name == symbol) return &value;
    }
  }
  return nullptr;
}

void Scope::set(Symbol symbol, Value value) {
  for (auto& [name, old_value] : variables_) {
    if (name != symbol) continue;
    old_value = std::move(value);
    return;
  }
  variables_.emplace_back(symbol, std::move(value));
}

std::weak_ptr<const Scope> Scope::handle() {
  if (lifetime_ == nullptr) lifetime_ = {this, [](const Scope*) {}};
  return lifetime_;
}

Evaluator::Evaluator(const Program& program, const Dict& variables, Budget& budget) : budget_(budget) {
  for (const Value& name : program.names) {
    const Value* given = variables.find(name);
    globals_.push_back(given != nullptr ? *given : find_global(name, namespaces_));
  }
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  budget_.check_stack();
  line_ = expression.line;
  switch (expression.kind) {
    case Kind::literal:
      return expression.value;
    case Kind::variable: {
      const Value* local = scope.find(expression.symbol);
      return local != nullptr ? *local : globals_[expression.symbol];
    }
    case Kind::captured:
      return captured_;
    case Kind::list:
    case Kind::tuple:
    case Kind::dict:
      return collection(expression, scope);
    case Kind::attribute:
    case Kind::item:
    case Kind::slice:
      return access(expression, scope);
    case Kind::call:
      return call(expression, scope);
    case Kind::builtin:
      return builtin(expression, scope);
    case Kind::negative:
    case Kind::positive:
    case Kind::arithmetic:
      return arithmetic(expression, scope);
    case Kind::comparison:
      return comparison(expression, scope);
    case Kind::concatenate:
      return concatenation(expression, scope);
    case Kind::logical_not:
    case Kind::logical_and:
    case Kind::logical_or:
    case Kind::conditional:
      return logic(expression, scope);
    case Kind::named:
    case Kind::spread:
    case Kind::spread_dict:
    case Kind::link:
      break;
  }
  return operand(expression, 0, scope);
}

Value Evaluator::operand(const Expression& parent, size_t index, const Scope& scope) {
  Value value = evaluate(parent.operands[index], scope);
  line_ = parent.line;
  return value;
}

Value Evaluator::evaluate_filters(const Expression& filters, const Scope& scope, Text captured) {
  captured_ = std::move(captured);  // read before any argument can start another capture
  return evaluate(filters, scope);
}

Arguments Evaluator::arguments(const Expression& call, const Scope& scope, Dict named) {
  Arguments result{.named = std::move(named)};
  for (size_t i = 1; i < call.operands.size(); ++i) {
    const Expression& argument = call.operands[i];
    Value value = operand(call, i, scope);
    if (argument.kind == Kind::named) {
      result.named.set(argument.value, std::move(value));
    } else if (argument.kind == Kind::spread) {
      const Value all = iterate(value);
      result.positional.insert(result.positional.end(), all.items().begin(), all.items().end());
    } else if (argument.kind == Kind::spread_dict) {
      for (const auto& [name, member] : value.dict()) result.named.set(name.text(), member);
    } else {
      result.positional.push_back(std::move(value));
    }
  }
  return result;
}

Value Evaluator::call(const Expression& expression, const Scope& scope, Dict extra) {
  const Value callee = operand(expression, 0, scope);
  if (callee.object() == nullptr) callee.fail_expected("something to call");
  return callee.object()->call(arguments(expression, scope, std::move(extra)));
}

Value Evaluator::builtin(const Expression& expression, const Scope& scope) {
  if (expression.builtin == nullptr) fail("{}", expression.value.view());
  const Value subject = operand(expression, 0, scope);
  return (*expression.builtin)(subject, arguments(expression, scope), &budget_);
}

Value Evaluator::collection(const Expression& expression, const Scope& scope) {
  Items items;
  for (size_t i = 0; i < expression.operands.size(); ++i) items.push(operand(expression, i, scope));
  if (expression.kind == Kind::list) return items;
  if (expression.kind == Kind::tuple) return {std::move(items), Value::Kind::tuple};
  Dict dict;
  for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return dict;
}

Value Evaluator::access(const Expression& expression, const Scope& scope) {
  const Value subject = operand(expression, 0, scope);
  if (expression.kind == Kind::attribute) return get_attribute(subject, expression.value);
  const Value index = operand(expression, 1, scope);
  if (expression.kind == Kind::item) return get_item(subject, index);
  const Value stop = operand(expression, 2, scope);
  return slice(subject, index, stop, operand(expression, 3, scope));
}

Value Evaluator::arithmetic(const Expression& expression, const Scope& scope) {
  Value left = operand(expression, 0, scope);
  if (expression.kind == Kind::negative) return negate(left);
  if (expression.kind == Kind::positive)
    return left.is_integer() ? Value(left.integer()) : Value(left.number());
  return calculate(expression.op, std::move(left), operand(expression, 1, scope));
}

Value Evaluator::comparison(const Expression& chain, const Scope& scope) {
  Value left = operand(chain, 0, scope);
  for (size_t i = 1; i < chain.operands.size(); ++i) {
    Value right = operand(chain.operands[i], 0, scope);
    if (!compare(chain.operands[i].op, left, right)) return false;
    left = std::move(right);
  }
  return true;
}

Value Evaluator::concatenation(const Expression& expression, const Scope& scope) {
  Text text;
  for (size_t i = 0; i < expression.operands.size(); ++i) append_text(text, operand(expression, i, scope));
  return text;
}

Value Evaluator::logic(const Expression& expression, const Scope& scope) {
  if (expression.kind == Kind::conditional) {
    const size_t chosen = operand(expression, 1, scope).truthy() ? 0 : 2;
    return chosen < expression.operands.size() ? operand(expression, chosen, scope) : Value::undefined();
  }
  Value value = operand(expression, 0, scope);
  if (expression.kind == Kind::logical_not) return !value.truthy();
  const bool decisive = expression.kind == Kind::logical_or;
  for (size_t i = 1; i < expression.operands.size() && value.truthy() != decisive; ++i) {
    value = operand(expression, i, scope);
  }
  return value;
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  line_ = target.line;
  if (target.kind == Kind::variable) {
    scope.set(target.symbol, value);
  } else if (target.kind == Kind::attribute) {
    const Value owner = operand(target, 0, scope);
    auto* space = dynamic_cast<Namespace*>(owner.object());
    if (space == nullptr) owner.fail_expected("a namespace to assign to");
    space->members.set(target.value, value);
  } else {
    const Value all = iterate(value);
    const size_t count = target.operands.size();
    if (all.items().size() != count) fail("expected {} values to unpack, not {}", count, all.items().size());
    for (size_t i = 0; i < count; ++i) assign(target.operands[i], all.items()[i], scope);
  }
}

}  // namespace treadle::jinja
