#include "text/jinja/template.h"

#include "core/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/lexer.h"
#include "text/jinja/parser.h"
#include "text/jinja/printing.h"

namespace treadle::jinja {
namespace {

/// Runs the statements of one rendering.
class Renderer {
 public:
  Renderer(const Program& program, Evaluator& evaluator, Budget& budget)
      : program_(program), evaluator_(evaluator), budget_(budget) {}

  Flow run(const Block& block, Scope& scope, Text& out) {
    budget_.check_stack();
    for (const Statement& statement : block) {
      const Flow flow = std::visit([&](const auto& node) { return run(node, scope, out); }, statement.node);
      if (flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

 private:
  static Flow run(Flow jump, Scope& /*scope*/, Text& /*out*/) { return jump; }

  Flow run(const Print& print, Scope& scope, Text& out) {
    append_text(out, evaluator_.evaluate(print.value, scope));
    return Flow::onward;
  }

  Flow run(const If& choice, Scope& scope, Text& out) {
    for (const auto& [condition, body] : choice.branches) {
      if (evaluator_.evaluate(condition, scope).truthy()) return run(body, scope, out);
    }
    return Flow::onward;
  }

  Flow run(const Set& set, Scope& scope, Text& /*out*/) {
    evaluator_.assign(set.target, evaluator_.evaluate(set.value, scope), scope);
    return Flow::onward;
  }

  Flow run(const Capture& capture, Scope& scope, Text& out) {
    Scope inner(&scope);
    Text body;
    if (const Flow flow = run(capture.body, inner, body); flow != Flow::onward) return flow;
    const Value result = evaluator_.evaluate_filters(capture.filters, inner, std::move(body));
    if (capture.target) {
      evaluator_.assign(*capture.target, result, scope);
    } else {
      out.append(result.text());
    }
    return Flow::onward;
  }

  Flow run(const With& with, Scope& scope, Text& out) {
    Scope inner(&scope);
    for (const auto& [target, value] : with.bindings) {
      evaluator_.assign(target, evaluator_.evaluate(value, scope), inner);
    }
    return run(with.body, inner, out);
  }

  Flow run(const Macro& macro, Scope& scope, Text& /*out*/) {
    scope.set(macro.name, closure(macro, scope));
    return Flow::onward;
  }

  Flow run(const CallBlock& block, Scope& scope, Text& out) {
    Dict caller;
    caller.set(program_.names[kCaller], closure(block.caller, scope));
    append_text(out, evaluator_.call(block.call, scope, std::move(caller)));
    return Flow::onward;
  }

  Flow run(const For& statement, Scope& scope, Text& out) {
    return run_loop(statement, evaluator_.evaluate(statement.iterable, scope), 0, scope, out);
  }

  Flow run_loop(const For& statement, const Value& iterable, int depth, const Scope& scope, Text& out) {
    const auto loop = std::make_shared<Loop>(iterable, depth, evaluator_.namespaces());
    loop->hooks = hooks(statement, depth, scope);
    Scope inner(&scope);
    bool completed_a_pass = false;
    while (const std::optional<Value> item = loop->advance()) {
      budget_.check_time();
      evaluator_.assign(statement.target, *item, inner);
      inner.set(kLoop, Value(loop));
      const Flow flow = run(statement.body, inner, out);
      inner.clear();
      if (flow == Flow::break_loop) break;
      // Jinja runs the `else` block also when every pass ended in `break` or `continue`.
      completed_a_pass |= flow == Flow::onward;
    }
    loop->hooks = {};
    return completed_a_pass ? Flow::onward : run(statement.otherwise, inner, out);
  }

  Loop::Hooks hooks(const For& statement, int depth, const Scope& scope) {
    Loop::Hooks result;
    if (statement.condition) {
      result.accept = [this, &statement, &scope](const Value& item) {
        budget_.check_time();
        Scope inner(&scope);
        evaluator_.assign(statement.target, item, inner);
        return evaluator_.evaluate(*statement.condition, inner).truthy();
      };
    }
    if (statement.recursive) {
      result.recurse = [this, &statement, &scope, depth](const Value& children) -> Value {
        Text out;
        run_loop(statement, children, depth + 1, scope, out);
        return out;
      };
    }
    return result;
  }

  Value closure(const Macro& macro, Scope& scope) {
    return make_function([this, &macro, home = scope.handle()](Arguments&& arguments) -> Value {
      if (home.expired()) fail("the macro '{}' is called after its block has ended", name_of(macro));
      budget_.check_time();
      Scope inner(home.lock().get());
      bind_arguments(macro, arguments, inner);
      Text out;
      run(macro.body, inner, out);
      return out;
    });
  }

  std::string_view name_of(const Macro& macro) const { return program_.names[macro.name].view(); }

  void bind_arguments(const Macro& macro, const Arguments& arguments, Scope& scope) {
    Items extra;
    for (size_t i = macro.parameters.size(); i < arguments.positional.size(); ++i)
      extra.push(arguments.positional[i]);
    if (!extra.empty() && !macro.takes_varargs) {
      fail("the macro '{}' takes at most {} arguments", name_of(macro), macro.parameters.size());
    }
    if (macro.takes_varargs) scope.set(kVarargs, {std::move(extra), Value::Kind::tuple});

    Dict used;
    const auto take_named = [&](Symbol symbol) {
      const Value& name = program_.names[symbol];
      const Value* given = arguments.named.find(name);
      if (given != nullptr) used.set(name, {});
      scope.set(symbol, given != nullptr ? *given : Value::undefined(name));
      return given != nullptr;
    };
    if (macro.takes_caller) take_named(kCaller);
    std::vector<const Macro::Parameter*> defaulted;
    for (size_t i = 0; i < macro.parameters.size(); ++i) {
      const Macro::Parameter& parameter = macro.parameters[i];
      if (i < arguments.positional.size()) {
        scope.set(parameter.symbol, arguments.positional[i]);
      } else if (!take_named(parameter.symbol) && parameter.fallback) {
        defaulted.push_back(&parameter);
      }
    }

    Dict rest;
    for (const auto& [name, value] : arguments.named) {
      if (used.find(name) != nullptr) continue;
      if (!macro.takes_kwargs)
        fail("the macro '{}' has no use for the argument '{}'", name_of(macro), name.view());
      rest.set(name, value);
    }
    if (macro.takes_kwargs) scope.set(kKwargs, std::move(rest));
    for (const Macro::Parameter* parameter : defaulted) {
      scope.set(parameter->symbol, evaluator_.evaluate(*parameter->fallback, scope));
    }
  }

  const Program& program_;
  Evaluator& evaluator_;
  Budget& budget_;
};

}  // namespace

Template::Template(std::string_view source, std::string name)
    : name_(std::move(name)), program_(std::make_shared<Program>(parse(source, name_))) {}

Text Template::render(const Dict& variables, std::chrono::milliseconds time_limit) const {
  Budget budget(time_limit);
  Evaluator evaluator(*program_, variables, budget);
  Scope scope(nullptr);
  Text out;
  try {
    Renderer(*program_, evaluator, budget).run(program_->body, scope, out);
  } catch (const Error& error) {
    fail_at(name_, evaluator.line(), error.what());
  }
  return out;
}

}  // namespace treadle::jinja
