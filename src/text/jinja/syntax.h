#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace treadle::jinja {

struct Builtin;

/// Numbers a variable's name within its program.
using Symbol = int;

// The names that the interpreter binds itself, which every program numbers first.
constexpr Symbol kLoop = 0;
constexpr Symbol kCaller = 1;
constexpr Symbol kVarargs = 2;
constexpr Symbol kKwargs = 3;

struct Expression {
  enum class Kind : uint8_t {
    literal,      ///< value
    variable,     ///< symbol
    list,         ///< [operands]
    tuple,        ///< (operands)
    dict,         ///< {key, value, key, value}
    attribute,    ///< operand.value
    item,         ///< operand[operand]
    slice,        ///< operand[start:stop:step]
    call,         ///< callee(arguments)
    builtin,      ///< A filter or test on a subject and arguments; `value` is the error if it is unknown.
    named,        ///< The argument value=operand.
    spread,       ///< The argument *operand.
    spread_dict,  ///< The argument **operand.
    captured,     ///< The text that a filter block or a set block has rendered.
    negative,     ///< -operand
    positive,     ///< +operand
    arithmetic,   ///< operand op operand
    comparison,   ///< A chain: the first operand, then one `link` for each operator.
    link,         ///< op operand
    concatenate,  ///< operand ~ operand ~ ...
    logical_not,
    logical_and,
    logical_or,
    conditional,  ///< The value, its condition and perhaps an alternative.
  };

  Kind kind = Kind::literal;
  Operator op = Operator::add;
  int line = 0;
  int height = 1;
  Symbol symbol = 0;
  const Builtin* builtin = nullptr;
  Value value;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Print {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Block body;
  };
  std::vector<Branch> branches;
};

struct For {
  Expression target;
  Expression iterable;
  std::optional<Expression> condition;
  bool recursive = false;
  Block body;
  Block otherwise;
};

/// A target is a variable, a tuple of targets, or an attribute of a namespace.
struct Set {
  Expression target;
  Expression value;
};

/// Renders `body`, passes it through `filters`, and assigns the result to `target` or else prints it.
struct Capture {
  std::optional<Expression> target;
  Expression filters;
  Block body;
};

/// A block with a scope of its own.
struct With {
  std::vector<Set> bindings;
  Block body;
};

struct Macro {
  struct Parameter {
    Symbol symbol;
    std::optional<Expression> fallback;
  };
  Symbol name = kCaller;
  std::vector<Parameter> parameters;
  // A macro takes these only if its body mentions them.
  bool takes_caller = false;
  bool takes_varargs = false;
  bool takes_kwargs = false;
  Block body;
};

struct CallBlock {
  Expression call;
  Macro caller;
};

/// How a block ends; `break` and `continue` are statements that say so.
enum class Flow : uint8_t { onward, break_loop, continue_loop };

struct Statement {
  std::variant<Print, If, For, Set, Capture, With, Macro, CallBlock, Flow> node;
};

struct Program {
  std::vector<Value> names;  ///< By symbol.
  Block body;
};

}  // namespace treadle::jinja
