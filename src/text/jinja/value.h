#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/json.h"
#include "text/jinja/text.h"

namespace treadle::jinja {

class Dict;
class Items;
class Object;

/// How much a value holds, shared parts counted each time. Containers refuse to pass the limits, so no
/// walk over a value, its destructor included, can overflow the stack or take exponential time.
struct Extent {
  size_t bytes = 0;
  int depth = 0;

  void include(const Extent& member);
};

/// A Python value as a template sees it. Only objects and the position of a generator ever change, so
/// copies share their contents.
class Value {
 public:
  enum class Kind : uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    list,
    tuple,
    range,
    view,       ///< What a dict's keys(), values() and items() return.
    generator,  ///< What map, select and their like return: always true, without a length, read once.
    dict,
    object,
  };

  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): implicit, so that built-ins can return plain results
  template <std::integral T>
  Value(T value)
      : kind_(std::same_as<T, bool> ? Kind::boolean : Kind::integer), integer_(static_cast<int64_t>(value)) {}
  Value(double value) : kind_(Kind::real), real_(value) {}
  Value(Text text);
  Value(std::string_view text) : Value(Text(text)) {}
  Value(const std::string& text) : Value(Text(text)) {}
  Value(const char* text) : Value(Text(text)) {}
  Value(Items items, Kind kind = Kind::list);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object) : kind_(Kind::object), data_(std::move(object)) {}
  // NOLINTEND(google-explicit-constructor)

  /// The missing variable, attribute or item `name`, which is kept for the error message.
  static Value undefined(const Value& name);
  static Value undefined() { return undefined(Value()); }
  /// An undefined value whose use fails with `message`.
  static Value forbidden(const Value& message);
  static Value tuple(std::initializer_list<Value> members);
  /// A string that has passed through `safe` or `escape`: plain text added to it is HTML-escaped.
  static Value markup(Text text);
  static Value from_json(const Json& json, bool marked = false);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::undefined; }
  bool is_none() const { return kind_ == Kind::none; }
  /// Booleans count, as in Python.
  bool is_integer() const { return kind_ == Kind::boolean || kind_ == Kind::integer; }
  bool is_number() const { return is_integer() || kind_ == Kind::real; }
  bool is_string() const { return kind_ == Kind::string; }
  bool is_markup() const { return is_string() && integer_ != 0; }
  bool is_dict() const { return kind_ == Kind::dict; }
  bool is_list_or_tuple() const { return kind_ == Kind::list || kind_ == Kind::tuple; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::generator; }

  // Each fails when the value has another type.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const Items& items() const;
  const Dict& dict() const;

  /// Null unless this is an object.
  Object* object() const;
  /// The text, without a copy if nothing else shares it.
  Text take_text() &&;
  /// `text` as a string that is markup if this one is.
  Value with_text(Text text) const;

  bool truthy() const;
  bool is_same_as(const Value& other) const;
  bool operator==(const Value& other) const;
  /// Fails for a list or a dict.
  size_t hash() const;
  Extent extent() const;
  std::string_view type_name() const;

  /// Fails with the reason why this value is undefined, if it is.
  void require_defined() const;
  [[noreturn]] void fail_expected(std::string_view expected) const;

 private:
  Kind kind_ = Kind::none;
  union {
    int64_t integer_ = 0;  ///< Also the flag of a markup string and of a forbidden value.
    double real_;
  };
  std::shared_ptr<void> data_;
};

/// The members of a list, tuple, range, view or generator.
class Items {
 public:
  Items() = default;
  explicit Items(const std::vector<Value>& members);

  void push(Value member);
  void extend(const Items& other);

  size_t size() const { return members_.size(); }
  bool empty() const { return members_.empty(); }
  const Value& operator[](size_t index) const { return members_[index]; }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }
  const Extent& extent() const { return extent_; }

  std::string label;            ///< A view's type, a range's spelling, or kGroupLabel.
  mutable size_t consumed = 0;  ///< How far a generator has been read.

 private:
  std::vector<Value> members_;
  Extent extent_;
};

/// Marks the pairs that `groupby` makes, whose members have names.
constexpr std::string_view kGroupLabel = "group";

/// Keeps its insertion order.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const Value* find(const Value& key) const;
  void set(Value key, Value value);

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  const Extent& extent() const { return extent_; }

  Items keys() const;
  Items pairs() const;

 private:
  size_t position(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_;  ///< By hash; empty while a scan is faster.
  Extent extent_;
};

struct Arguments {
  std::vector<Value> positional;
  Dict named;
};

/// A value with behaviour of its own: a function, a macro, a namespace, a loop's state.
class Object : public std::enable_shared_from_this<Object> {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual Text repr(int depth);
  virtual std::optional<Value> attribute(const Value& name);
  virtual bool is_callable() const { return false; }
  virtual Value call(Arguments&& arguments);
  virtual Extent extent() const { return {}; }
};

}  // namespace treadle::jinja
