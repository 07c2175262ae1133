#include "text/jinja/expression_parser.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/numbers.h"

namespace treadle::jinja {
namespace {

constexpr int kMaxNesting = 120;
constexpr int kMaxHeight = 500;  // a long chain such as a + b + c is deep without being nested

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : parser_(parser) {
  if (++parser_.depth_ > kMaxNesting) parser_.tokens_.fail_here("the template is nested too deeply");
}

ExpressionParser::ExpressionParser(Tokens& tokens) : tokens_(tokens) {
  for (const char* name : {"loop", "caller", "varargs", "kwargs"}) symbol(name);
}

Symbol ExpressionParser::symbol(const std::string& name) {
  const auto [entry, added] = symbols_.emplace(name, static_cast<Symbol>(names_.size()));
  if (added) {
    names_.emplace_back(name);
    mentions_.push_back(0);
  }
  return entry->second;
}

Expression ExpressionParser::node(Kind kind, Value value) const {
  return {.kind = kind, .line = tokens_.line(), .value = std::move(value)};
}

Expression ExpressionParser::wrap(Kind kind, Expression first) const {
  Expression parent = node(kind);
  add(parent, std::move(first));
  return parent;
}

void ExpressionParser::add(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxHeight) tokens_.fail_here("the expression is nested too deeply");
  parent.operands.push_back(std::move(operand));
}

std::optional<Operator> ExpressionParser::accept_operator(Operator first, Operator last) {
  for (auto index = static_cast<size_t>(first); index <= static_cast<size_t>(last); ++index) {
    if (tokens_.accept(kOperatorSpellings[index])) return static_cast<Operator>(index);
  }
  return std::nullopt;
}

Expression ExpressionParser::arithmetic(Rule operand, Operator first, Operator last) {
  Expression left = (this->*operand)();
  while (const std::optional<Operator> op = accept_operator(first, last)) {
    left = wrap(Kind::arithmetic, std::move(left));
    left.op = *op;
    add(left, (this->*operand)());
  }
  return left;
}

Expression ExpressionParser::series(Kind kind, std::string_view separator, Rule operand) {
  Expression first = (this->*operand)();
  if (!tokens_.at(separator)) return first;
  Expression all = wrap(kind, std::move(first));
  while (tokens_.accept(separator)) add(all, (this->*operand)());
  return all;
}

Expression ExpressionParser::expressions(Rule rule) {
  Expression first = (this->*rule)();
  if (!tokens_.at(",")) return first;
  Expression tuple = wrap(Kind::tuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at_any({"}}", "%}", ")", "in"})) add(tuple, (this->*rule)());
  return tuple;
}

void ExpressionParser::check_target(const Expression& target) const {
  if (target.kind == Kind::tuple) {
    for (const Expression& member : target.operands) check_target(member);
  } else if ((target.kind == Kind::attribute ? target.operands[0] : target).kind != Kind::variable) {
    tokens_.fail_here("only a variable or an attribute of a namespace can be assigned to");
  }
}

Expression ExpressionParser::target() {
  Expression result = expressions(&ExpressionParser::postfixed);
  check_target(result);
  return result;
}

Expression ExpressionParser::expression() {
  const Nested nested(*this);
  const size_t unknown_before = unknown_builtins.size();
  Expression result = unconditional();
  while (tokens_.accept("if")) {
    result = wrap(Kind::conditional, std::move(result));
    add(result, unconditional());
    if (tokens_.accept("else")) add(result, expression());
    unknown_builtins.resize(unknown_before);
  }
  return result;
}

Expression ExpressionParser::unconditional() {
  return series(Kind::logical_or, "or", &ExpressionParser::conjunction);
}

Expression ExpressionParser::conjunction() {
  return series(Kind::logical_and, "and", &ExpressionParser::negation);
}

Expression ExpressionParser::negation() {
  if (!tokens_.accept("not")) return comparison();
  const Nested nested(*this);
  return wrap(Kind::logical_not, negation());
}

Expression ExpressionParser::comparison() {
  Expression chain = wrap(Kind::comparison, sum());
  while (true) {
    const bool negated = tokens_.at("in", 1) && tokens_.accept("not");
    const std::optional<Operator> op = accept_operator(Operator::equal, Operator::in);
    if (!op) return std::move(chain.operands.size() == 1 ? chain.operands[0] : chain);
    add(chain, wrap(Kind::link, sum()));
    chain.operands.back().op = negated ? Operator::not_in : *op;
  }
}

Expression ExpressionParser::sum() {
  return arithmetic(&ExpressionParser::concatenation, Operator::add, Operator::subtract);
}

Expression ExpressionParser::concatenation() {
  return series(Kind::concatenate, "~", &ExpressionParser::product);
}

Expression ExpressionParser::product() {
  return arithmetic(&ExpressionParser::power, Operator::multiply, Operator::modulo);
}

Expression ExpressionParser::power() {
  return arithmetic(&ExpressionParser::filtered, Operator::power, Operator::power);
}

Expression ExpressionParser::filtered() {
  Expression result = signed_operand();
  while (tokens_.at_any({"|", "is", "("})) {
    if (tokens_.accept("|")) {
      result = filter(std::move(result));
    } else {
      result = tokens_.accept("is") ? test(std::move(result)) : call(std::move(result));
    }
  }
  return result;
}

Expression ExpressionParser::signed_operand() {
  if (!tokens_.at_any({"-", "+"})) return postfixed();
  const Nested nested(*this);
  const Kind kind = tokens_.next().text == "-" ? Kind::negative : Kind::positive;
  return wrap(kind, signed_operand());
}

Expression ExpressionParser::postfixed() {
  Expression result = primary();
  while (tokens_.at_any({".", "[", "("})) {
    if (tokens_.accept(".")) {
      result = member(std::move(result));
    } else {
      result = tokens_.accept("[") ? subscript(std::move(result)) : call(std::move(result));
    }
  }
  return result;
}

Expression ExpressionParser::primary() {
  const Token::Kind kind = tokens_.peek().kind;
  if (kind == Token::Kind::name) return named_operand();
  if (kind == Token::Kind::integer || kind == Token::Kind::real) return number();
  if (kind == Token::Kind::string) {
    std::string joined;
    while (tokens_.peek().kind == Token::Kind::string) joined += tokens_.next().text;
    return node(Kind::literal, joined);
  }
  if (tokens_.accept("[")) return collection(Kind::list, "]");
  if (tokens_.accept("{")) return collection(Kind::dict, "}");
  if (!tokens_.accept("(")) tokens_.fail_expected("an expression");
  Expression inner = tokens_.at(")") ? node(Kind::tuple) : expressions();
  tokens_.expect(")");
  return inner;
}

Expression ExpressionParser::named_operand() {
  const std::string& name = tokens_.next().text;
  if (name == "true" || name == "True") return node(Kind::literal, true);
  if (name == "false" || name == "False") return node(Kind::literal, false);
  if (name == "none" || name == "None") return node(Kind::literal);
  Expression variable = node(Kind::variable);
  variable.symbol = symbol(name);
  ++mentions_[variable.symbol];
  return variable;
}

Expression ExpressionParser::number() {
  const Token& token = tokens_.next();
  try {
    if (token.kind == Token::Kind::real) {
      if (const auto real = parse_real(token.text)) return node(Kind::literal, *real);
    } else if (const auto integer = parse_integer(token.text, 0)) {
      return node(Kind::literal, *integer);
    }
  } catch (const Error& error) {
    tokens_.fail_here(error.what());
  }
  tokens_.fail_here(fmt::format("'{}' is not a number", token.text));
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  Expression result = node(kind);
  while (!tokens_.at(closer)) {
    add(result, expression());
    if (kind == Kind::dict) {
      tokens_.expect(":");
      add(result, expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(closer);
  return result;
}

Expression ExpressionParser::member(Expression subject) {
  const bool indexed = tokens_.peek().kind == Token::Kind::integer;
  Expression result = wrap(indexed ? Kind::item : Kind::attribute, std::move(subject));
  if (indexed) {
    add(result, number());
  } else {
    result.value = tokens_.expect_name();
  }
  return result;
}

Expression ExpressionParser::subscript(Expression subject) {
  Expression result = wrap(Kind::item, std::move(subject));
  add(result, tokens_.at(":") ? node(Kind::literal) : expressions());
  if (tokens_.at(":")) {
    result.kind = Kind::slice;
    for (int bound = 0; bound < 2; ++bound) {
      const bool given = tokens_.accept(":") && !tokens_.at_any({":", "]"});
      add(result, given ? expression() : node(Kind::literal));
    }
  }
  tokens_.expect("]");
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  tokens_.expect("(");
  while (!tokens_.at(")")) {
    if (tokens_.at_any({"*", "**"})) {
      const Kind kind = tokens_.next().text == "*" ? Kind::spread : Kind::spread_dict;
      add(call, wrap(kind, expression()));
    } else if (tokens_.at("=", 1)) {
      Expression named = node(Kind::named, tokens_.expect_name());
      tokens_.expect("=");
      add(named, expression());
      add(call, std::move(named));
    } else {
      if (call.operands.back().kind == Kind::named)
        tokens_.fail_here("an unnamed argument follows a named one");
      add(call, expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(")");
}

Expression ExpressionParser::call(Expression callee) {
  Expression result = wrap(Kind::call, std::move(callee));
  arguments(result);
  return result;
}

Expression ExpressionParser::builtin(Expression subject, std::string_view family,
                                     const Builtin* (*find)(std::string_view)) {
  Expression result = wrap(Kind::builtin, std::move(subject));
  const std::string& name = tokens_.expect_name();
  result.builtin = find(name);
  if (result.builtin == nullptr) {
    unknown_builtins.push_back({result.line, fmt::format("there is no {} named '{}'", family, name)});
    result.value = unknown_builtins.back().message;
  }
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = builtin(std::move(subject), "filter", find_filter);
  if (tokens_.at("(")) arguments(result);
  return result;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = tokens_.accept("not");
  Expression result = builtin(std::move(subject), "test", find_test);
  const bool operand_follows = tokens_.peek().kind != Token::Kind::symbol || tokens_.at_any({"[", "{"});
  if (tokens_.at("(")) {
    arguments(result);
  } else if (operand_follows && !tokens_.at_any({"if", "else", "and", "or"})) {
    add(result, postfixed());
  }
  return negated ? wrap(Kind::logical_not, std::move(result)) : std::move(result);
}

}  // namespace treadle::jinja
