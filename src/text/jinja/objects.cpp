#include "text/jinja/objects.h"

#include <limits>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace treadle::jinja {
namespace {

constexpr size_t kMaxNamespaces = 100'000;

class FunctionObject : public Object {
 public:
  FunctionObject(Function function, const Extent& captured) : function_(std::move(function)) {
    extent_.include(captured);
  }

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(Arguments&& arguments) override { return function_(std::move(arguments)); }
  Extent extent() const override { return extent_; }

 private:
  Function function_;
  Extent extent_;
};

}  // namespace

Value make_function(Function function, const Extent& captured) {
  return {std::make_shared<FunctionObject>(std::move(function), captured)};
}

Value bind_method(const Builtin& method, const Value& self) {
  return make_function([&method, self](Arguments&& arguments) { return method(self, std::move(arguments)); },
                       self.extent());
}

Text Namespace::repr(int depth) {
  return Text("<Namespace ").append(jinja::repr(members, depth)).append(">");
}

std::optional<Value> Namespace::attribute(const Value& name) {
  const Value* found = members.find(name);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

NamespacePool::~NamespacePool() {
  for (const auto& space : namespaces_) space->members = {};
}

std::shared_ptr<Namespace> NamespacePool::make() {
  if (namespaces_.size() >= next_sweep_) {
    std::erase_if(namespaces_, [](const auto& space) { return space.use_count() == 1; });
    if (namespaces_.size() > kMaxNamespaces) fail("more than {} namespaces are in use", kMaxNamespaces);
    next_sweep_ = 2 * namespaces_.size() + 1;
  }
  return namespaces_.emplace_back(std::make_shared<Namespace>());
}

Loop::Loop(const Value& iterable, int depth, NamespacePool& pool)
    : source_(iterate(iterable)), depth_(depth), pool_(pool) {}

bool Loop::reaches(int64_t count) {
  const Items& items = source_.items();
  while (std::ssize(accepted_) < count && tested_ < items.size()) {
    const size_t candidate = tested_++;
    if (!hooks.accept || hooks.accept(items[candidate])) accepted_.push_back(candidate);
  }
  return std::ssize(accepted_) >= count;
}

int64_t Loop::length() {
  reaches(std::numeric_limits<int64_t>::max());
  return std::ssize(accepted_);
}

Value Loop::item(int64_t index) {
  return index >= 0 && reaches(index + 1) ? source_.items()[accepted_[index]] : Value::undefined();
}

std::optional<Value> Loop::advance() {
  if (!reaches(index_ + 2)) return std::nullopt;
  return item(++index_);
}

Text Loop::repr(int /*depth*/) {
  return Text(fmt::format("<LoopContext {}/{}>", index_ + 1, length()));
}

std::optional<Value> Loop::attribute(const Value& name) {
  const std::string_view key = name.view();
  if (key == "index0") return index_;
  if (key == "index") return index_ + 1;
  if (key == "first") return index_ == 0;
  if (key == "last") return !reaches(index_ + 2);
  if (key == "length") return length();
  if (key == "revindex") return length() - index_;
  if (key == "revindex0") return length() - index_ - 1;
  if (key == "previtem") return item(index_ - 1);
  if (key == "nextitem") return item(index_ + 1);
  if (key == "depth") return depth_ + 1;
  if (key == "depth0") return depth_;
  if (key != "cycle" && key != "changed") return std::nullopt;
  const auto method = [this, self = shared_from_this(), cycles = key == "cycle"](Arguments&& arguments) {
    return cycles ? cycle(arguments) : changed(arguments);
  };
  return make_function(method, extent());
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) fail("loop.cycle needs at least one value");
  return arguments.positional[index_ % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  if (last_changed_ == nullptr) last_changed_ = pool_.make();  // the values may include this loop
  const Value key = "values";
  const Value values = Items(arguments.positional);
  const bool differs = last_changed_->attribute(key) != values;
  last_changed_->members.set(key, values);
  return differs;
}

Value Loop::call(Arguments&& arguments) {
  if (!hooks.recurse) fail("only a running loop that is marked 'recursive' can be called");
  if (arguments.positional.size() != 1) fail("loop() takes one argument");
  return hooks.recurse(arguments.positional[0]);
}

Extent Loop::extent() const {
  Extent result;
  result.include(source_.extent());
  return result;
}

}  // namespace treadle::jinja
