#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/json.h"
#include "text/grammar/lexeme.h"
#include "text/grammar/numbers.h"

namespace treadle::grammar {

/// An error that names its place in a schema already.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& message) : Error(ErrorKind::invalid_input, message) {}
};

/// A set of JSON types.
using Types = unsigned;
constexpr Types kNull = 1;
constexpr Types kBoolean = 2;
constexpr Types kInteger = 4;
constexpr Types kFraction = 8;
constexpr Types kNumber = kInteger | kFraction;
constexpr Types kString = 16;
constexpr Types kArray = 32;
constexpr Types kObject = 64;

Types type_of(const Json& value);

/// Schemas that must all hold for one value, with `$ref` and `allOf` dissolved.
struct Demands {
  std::vector<const Json*> parts;  ///< Only their own keywords count.
  std::vector<const Json*> forks;  ///< The lists of `anyOf` and `oneOf`, from each of which one must hold.

  auto operator<=>(const Demands&) const = default;

  Types types() const;
  /// The values that `enum` and `const` leave, if either is there.
  std::optional<std::vector<const Json*>> constants(Budget& budget) const;
  /// Such as "minItems" and "maxItems".
  Counts counts(std::string_view least, std::string_view most) const;
  NumberRange numbers() const;
  std::vector<std::string_view> required() const;
};

/// A JSON Schema document of which every keyword is known to be supported and well formed.
class Schema {
 public:
  /// Checks all that `schema` reaches. `$ref` points into `root`.
  Schema(const Json& schema, const Json& root, std::string_view path, Budget& budget);

  void add(Demands& demands, const Json& schema) const;
  /// One set of demands for each alternative of the first fork.
  std::vector<Demands> branches(Demands demands) const;
  /// Without a name, for the members that no part names.
  Demands member(const Demands& object, std::optional<std::string_view> name) const;
  Demands item(const Demands& array, size_t index) const;
  /// The number of items with schemas of their own.
  static size_t prefix_length(const Demands& array);

  const std::string& path_of(const Json& schema) const { return paths_.at(&schema); }
  [[noreturn]] void refuse(const Json& schema, std::string_view keyword, std::string_view why) const;

 private:
  void discover(const Json& schema, std::string path);
  void check_keyword(const Json& schema, const std::string& keyword, const Json& value);
  const Json& resolve(const Json& schema) const;
  /// Refuses a schema that applies to itself at the same value. Returns how deeply it applies others.
  int check_nesting(const Json& schema, int depth);
  void check_exclusive(const Json& schema);
  /// Names a misspelt property, the usual reason why nothing satisfies a schema.
  void check_required(const Json& schema) const;
  bool are_disjoint(const Demands& one, const Demands& other, int depth) const;

  const Json& root_;
  std::string root_path_;
  Budget& budget_;
  std::map<const Json*, std::string> paths_;
  std::vector<const Json*> found_;
  std::map<const Json*, int> heights_;
  std::map<const Json*, Json> discriminators_;  ///< For a `oneOf` list, a schema that requires its tag.
};

}  // namespace treadle::grammar
