#include "text/jinja/globals.h"

#include <array>
#include <chrono>
#include <ctime>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace treadle::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // as in Jinja's sandbox

class Cycler : public Object {
 public:
  explicit Cycler(const std::vector<Value>& items) : items_(items) {
    if (items.empty()) fail("cycler needs at least one value");
  }

  std::string_view type_name() const override { return "cycler"; }
  Extent extent() const override { return items_.extent(); }

  std::optional<Value> attribute(const Value& name) override {
    if (name.view() == "current") return items_[position_];
    if (name.view() != "next" && name.view() != "reset") return std::nullopt;
    const auto method = [this, self = shared_from_this(), resets = name.view() == "reset"](Arguments&&) {
      const size_t before = std::exchange(position_, resets ? 0 : (position_ + 1) % items_.size());
      return resets ? Value() : items_[before];
    };
    return make_function(method, extent());
  }

 private:
  Items items_;
  size_t position_ = 0;
};

Value range(const Call& call) {
  const int64_t start = call.has(1) ? call[0].integer() : 0;
  const int64_t stop = call[call.has(1) ? 1 : 0].integer();
  const int64_t step = call.get(2, 1).integer();
  if (step == 0) fail("a range's step cannot be zero");
  Items items;
  for (int64_t i = start; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRange) fail("a range has more than {} members", kMaxRange);
    items.push(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  items.label = fmt::format("range({}, {}{})", start, stop, step == 1 ? "" : fmt::format(", {}", step));
  return {std::move(items), Value::Kind::range};
}

Dict make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("a dict or namespace takes at most one unnamed argument");
  Dict dict;
  for (const Value& source : arguments.positional) {
    source.require_defined();
    const Value pairs = source.is_dict() ? source.dict().pairs() : iterate(source);
    for (const Value& member : pairs.items()) {
      const Value pair = iterate(member);
      if (pair.items().size() != 2) fail("a dict is made from pairs");
      dict.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) dict.set(name, value);
  return dict;
}

Value dict_from_keys(const Call& call) {
  const Value keys = iterate(call[0]);
  Dict dict;
  for (const Value& key : keys.items()) dict.set(key, call[1]);
  return dict;
}

class DictType : public Object {
 public:
  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(Arguments&& arguments) override { return make_dict(arguments); }

  std::optional<Value> attribute(const Value& name) override {
    static constexpr Builtin kFromKeys = {"fromkeys", "iterable value?", dict_from_keys};
    return name.view() == kFromKeys.name ? std::optional(bind_method(kFromKeys, {})) : std::nullopt;
  }
};

Value joiner(const Call& call) {
  const Value separator = call.get(0, ", ");
  return make_function([separator, used = false](
                           Arguments&&) mutable { return std::exchange(used, true) ? separator : Value(""); },
                       separator.extent());
}

Value strftime_now(const Call& call) {
  using std::chrono::system_clock;
  const system_clock::time_point now = system_clock::now();
  const std::time_t seconds = system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);

  // Python adds %f, and its plain `now()` has no zone to print.
  const auto micros = (now - system_clock::from_time_t(seconds)) / std::chrono::microseconds(1);
  std::string pattern(call[0].view());
  for (size_t at = pattern.find('%'); at != std::string::npos; at = pattern.find('%', at)) {
    const std::string code = pattern.substr(at, 2);
    std::string replacement = code == "%z" || code == "%Z" ? "" : code;
    if (code == "%f") replacement = fmt::format("{:06}", micros);
    pattern.replace(at, 2, replacement);
    at += replacement.size();
  }
  std::string result(64 + 16 * pattern.size(), '\0');
  result.resize(std::strftime(result.data(), result.size(), pattern.c_str(), &local));
  return Text(result, !call[0].text().untrusted.empty());
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"range", "start stop? step?", range},
    {"cycler", "*",
     [](const Call& call) -> Value { return {std::make_shared<Cycler>(call.arguments.positional)}; }},
    {"joiner", "sep?", joiner},
    {"raise_exception", "message", [](const Call& call) -> Value { fail("{}", to_text(call[0]).view()); }},
    {"strftime_now", "format", strftime_now},
});

}  // namespace

Value find_global(const Value& name, NamespacePool& pool) {
  if (const Builtin* function = find_builtin(kFunctions, name.view())) return bind_method(*function, {});
  if (name.view() == "dict") return {std::make_shared<DictType>()};
  if (name.view() != "namespace") return Value::undefined(name);
  return make_function([&pool](Arguments&& arguments) -> Value {
    const std::shared_ptr<Namespace> space = pool.make();
    space->members = make_dict(arguments);
    return {space};
  });
}

}  // namespace treadle::jinja
