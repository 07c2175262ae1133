#include "text/jinja/parser.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/expression_parser.h"

namespace treadle::jinja {
namespace {

class Parser {
 public:
  Parser(std::string_view source, const std::string& name)
      : name_(name), tokens_(source, name), parse_(tokens_) {}

  Program run() {
    Block body = block({}, 1);
    for (const auto& [line, message] : parse_.unknown_builtins) fail_at(name_, line, message);
    return {parse_.names(), std::move(body)};
  }

 private:
  /// Parses up to a tag that starts with one of `ends`, whose word comes next; with none, up to the end.
  Block block(std::initializer_list<std::string_view> ends, int first_line) {
    const ExpressionParser::Nested nested(parse_);
    const std::string_view closer = ends.size() > 0 ? *ends.begin() : "";
    Block body;
    while (tokens_.peek().kind != Token::Kind::end) {
      if (tokens_.accept("{{")) {
        body.push_back({Print{parse_.expressions()}});
        tokens_.expect("}}");
      } else if (tokens_.accept("{%")) {
        if (tokens_.at_any(ends)) return body;
        body.push_back(statement(closer));
        tokens_.expect("%}");
      } else {
        const Token& text = tokens_.next();
        body.push_back({Print{{.line = text.line, .value = text.text}}});
      }
    }
    if (!closer.empty()) fail_at(name_, first_line, fmt::format("the block has no '{}'", closer));
    return body;
  }

  /// Ends the opening tag and parses the block after it.
  Block body_until(std::initializer_list<std::string_view> ends) {
    tokens_.accept(":");
    const int line = tokens_.line();
    tokens_.expect("%}");
    return block(ends, line);
  }

  Block closed_body(std::string_view end) {
    Block body = body_until({end});
    tokens_.next();
    return body;
  }

  Statement statement(std::string_view closer) {
    const int line = tokens_.line();
    const std::string& word = tokens_.expect_name();
    if (word == "if") return {if_statement()};
    if (word == "for") return {for_statement()};
    if (word == "set") return set_statement();
    if (word == "macro") return {macro_statement()};
    if (word == "call") return {call_statement()};
    if (word == "filter") return {capture(std::nullopt, parse_.filter(captured_text()), "endfilter")};
    if (word == "with") return {with_statement()};
    if (word == "block") return {block_statement()};
    if (word == "generation") return {With{.body = closed_body("endgeneration")}};
    if (word == "print") return {Print{parse_.expression()}};
    if (word == "break" || word == "continue") {
      if (!in_loop_) fail_at(name_, line, fmt::format("'{}' is outside a loop", word));
      return {word == "break" ? Flow::break_loop : Flow::continue_loop};
    }
    const std::string hint = closer.empty() ? "" : fmt::format(" in a block that ends with '{}'", closer);
    fail_at(name_, line, fmt::format("unexpected tag '{}'{}", word, hint));
  }

  If if_statement() {
    const size_t unknown_before = parse_.unknown_builtins.size();
    If result;
    do {
      result.branches.push_back(
          {parse_.expressions(&ExpressionParser::unconditional), body_until({"endif", "elif", "else"})});
    } while (tokens_.accept("elif"));
    if (tokens_.next().text == "else") result.branches.push_back({{.value = true}, closed_body("endif")});
    parse_.unknown_builtins.resize(unknown_before);
    return result;
  }

  For for_statement() {
    For result{.target = parse_.target()};
    tokens_.expect("in");
    result.iterable = parse_.expressions(&ExpressionParser::unconditional);
    if (tokens_.accept("if")) result.condition = parse_.expression();
    result.recursive = tokens_.accept("recursive");
    const bool outer = std::exchange(in_loop_, true);
    result.body = body_until({"endfor", "else"});
    in_loop_ = outer && !result.recursive;
    if (tokens_.next().text == "else") result.otherwise = closed_body("endfor");
    in_loop_ = outer;
    return result;
  }

  Statement set_statement() {
    Expression target = parse_.target();
    if (tokens_.accept("=")) return {Set{std::move(target), parse_.expressions()}};
    return {capture(std::move(target), captured_text(), "endset")};
  }

  Expression captured_text() const { return {.kind = Expression::Kind::captured, .line = tokens_.line()}; }

  Capture capture(std::optional<Expression> target, Expression filters, std::string_view end) {
    while (tokens_.accept("|")) filters = parse_.filter(std::move(filters));
    return {std::move(target), std::move(filters), closed_body(end)};
  }

  With with_statement() {
    With result;
    while (!tokens_.at("%}")) {
      if (!result.bindings.empty()) tokens_.expect(",");
      Expression target = parse_.target();
      tokens_.expect("=");
      result.bindings.push_back({std::move(target), parse_.expression()});
    }
    result.body = closed_body("endwith");
    return result;
  }

  // With no template to extend this one, a block just renders where it stands.
  With block_statement() {
    const std::string& name = tokens_.expect_name();
    tokens_.accept("scoped");
    With result{.body = closed_body("endblock")};
    tokens_.accept(name);
    return result;
  }

  void parameters(Macro& macro) {
    tokens_.expect("(");
    while (!tokens_.at(")")) {
      macro.parameters.push_back({parse_.symbol(tokens_.expect_name())});
      if (tokens_.accept("=")) macro.parameters.back().fallback = parse_.expression();
      if (!tokens_.accept(",")) break;
    }
    tokens_.expect(")");
  }

  void macro_body(Macro& macro, std::string_view end) {
    const auto count = [&](Symbol symbol) {
      const auto declares = [&](const Macro::Parameter& parameter) { return parameter.symbol == symbol; };
      return std::any_of(macro.parameters.begin(), macro.parameters.end(), declares)
                 ? 0
                 : parse_.mentions(symbol);
    };
    const std::array before = {count(kCaller), count(kVarargs), count(kKwargs)};
    const bool outer = std::exchange(in_loop_, false);
    macro.body = closed_body(end);
    in_loop_ = outer;
    macro.takes_caller = count(kCaller) > before[0];
    macro.takes_varargs = count(kVarargs) > before[1];
    macro.takes_kwargs = count(kKwargs) > before[2];
  }

  Macro macro_statement() {
    Macro result{.name = parse_.symbol(tokens_.expect_name())};
    parameters(result);
    macro_body(result, "endmacro");
    return result;
  }

  CallBlock call_statement() {
    CallBlock result;
    if (tokens_.at("(")) parameters(result.caller);
    result.call = parse_.expression();
    if (result.call.kind != Expression::Kind::call) tokens_.fail_expected("a call");
    macro_body(result.caller, "endcall");
    return result;
  }

  const std::string& name_;
  Tokens tokens_;
  ExpressionParser parse_;
  bool in_loop_ = false;
};

}  // namespace

Program parse(std::string_view source, const std::string& name) {
  return Parser(source, name).run();
}

}  // namespace treadle::jinja
