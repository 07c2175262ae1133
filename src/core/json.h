#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace treadle {

/// A JSON value. Objects keep their key order and find a key in constant time.
/// The `as_` functions throw when the value has another type.
class Json {
 public:
  enum class Type : uint8_t { null, boolean, integer, real, string, array, object };
  using Array = std::vector<Json>;
  using Member = std::pair<std::string, Json>;

  Json() = default;
  // NOLINTBEGIN(google-explicit-constructor): implicit, so that documents can be written as literals
  Json(std::nullptr_t) {}
  Json(bool value) : type_(Type::boolean) { value_.integer = value ? 1 : 0; }
  template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
  Json(T value) : type_(Type::integer) {
    value_.integer = static_cast<int64_t>(value);
  }
  Json(double value) : type_(Type::real) { value_.real = value; }
  Json(std::string value);
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  Json(Array items);
  // NOLINTEND(google-explicit-constructor)
  Json(const Json& other);
  Json(Json&& other) noexcept : type_(other.type_), value_(other.value_) { other.type_ = Type::null; }
  Json& operator=(Json other) noexcept;
  ~Json();

  static Json array(std::initializer_list<Json> items = {});
  static Json object(std::initializer_list<Member> members = {});

  /// Also takes `NaN`, `Infinity` and `-Infinity`, which Python writes. A repeated key keeps its first
  /// place and its last value. Errors start with `source` and give the line and column.
  static Json parse(std::string_view text, std::string_view source = "JSON");

  /// Compact when `indent` is 0. Non-ASCII text stays as it is.
  std::string dump(int indent = 0) const;

  Type type() const { return type_; }
  /// "a string", "an array" and so on, for messages.
  std::string_view type_name() const;
  bool is_null() const { return type_ == Type::null; }
  bool is_bool() const { return type_ == Type::boolean; }
  bool is_integer() const { return type_ == Type::integer; }
  bool is_number() const { return type_ == Type::integer || type_ == Type::real; }
  bool is_string() const { return type_ == Type::string; }
  bool is_array() const { return type_ == Type::array; }
  bool is_object() const { return type_ == Type::object; }

  bool as_bool() const;
  /// Also takes a real with a whole value, such as 4096.0.
  int64_t as_integer() const;
  double as_number() const;
  const std::string& as_string() const;
  const Array& as_array() const;
  Array& as_array();
  const std::vector<Member>& as_object() const;

  /// Null when the key is absent or this is not an object.
  const Json* find(std::string_view key) const;
  Json* find(std::string_view key);
  /// A null value when the key is absent or this is not an object, so look-ups can be chained.
  const Json& operator[](std::string_view key) const;

  /// Adds or replaces a member and returns it. A null value becomes an object first.
  Json& set(std::string key, Json value);
  void erase(std::string_view key);
  /// A null value becomes an array first.
  void push_back(Json value);

  /// Objects are equal whatever their key order; 1 equals 1.0.
  bool operator==(const Json& other) const;

 private:
  struct Object;
  void expect(Type type) const;

  Type type_ = Type::null;
  union {
    int64_t integer = 0;
    double real;
    std::string* string;
    Array* array;
    Object* object;
  } value_;
};

/// Appends `text` as a quoted JSON string.
void append_json_string(std::string& out, std::string_view text);

}  // namespace treadle
