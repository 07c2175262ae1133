#pragma once

#include <functional>

#include "text/jinja/value.h"

namespace treadle::jinja {

struct Builtin;

using Function = std::function<Value(Arguments&&)>;

/// `captured` is the extent of the values that `function` keeps alive.
Value make_function(Function function, const Extent& captured = {});
Value bind_method(const Builtin& method, const Value& self);

/// The one object that a template can assign to.
class Namespace : public Object {
 public:
  std::string_view type_name() const override { return "namespace"; }
  Text repr(int depth) override;
  std::optional<Value> attribute(const Value& name) override;

  Dict members;
};

/// Keeps the namespaces of one rendering and empties them at its end, since they may hold each other.
class NamespacePool {
 public:
  NamespacePool() = default;
  NamespacePool(const NamespacePool&) = delete;
  NamespacePool& operator=(const NamespacePool&) = delete;
  ~NamespacePool();

  std::shared_ptr<Namespace> make();

 private:
  std::vector<std::shared_ptr<Namespace>> namespaces_;
  size_t next_sweep_ = 0;  ///< The count at which those that nothing else holds are freed.
};

/// The `loop` variable. As in Jinja, a loop's condition is tested no further ahead than the body looks.
class Loop : public Object {
 public:
  /// These refer to the running loop statement, and are dropped when it ends.
  struct Hooks {
    std::function<bool(const Value&)> accept;    ///< The condition, if there is one.
    std::function<Value(const Value&)> recurse;  ///< Set in a recursive loop.
  };

  Loop(const Value& iterable, int depth, NamespacePool& pool);

  /// Steps to the next item, if there is one.
  std::optional<Value> advance();

  std::string_view type_name() const override { return "loop"; }
  Text repr(int depth) override;
  std::optional<Value> attribute(const Value& name) override;
  bool is_callable() const override { return true; }
  Value call(Arguments&& arguments) override;
  Extent extent() const override;

  Hooks hooks;

 private:
  /// Whether the loop has at least `count` items.
  bool reaches(int64_t count);
  int64_t length();
  Value item(int64_t index);
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  Value source_;
  size_t tested_ = 0;
  std::vector<size_t> accepted_;
  int64_t index_ = -1;
  int depth_;
  NamespacePool& pool_;
  std::shared_ptr<Namespace> last_changed_;
};

}  // namespace treadle::jinja
