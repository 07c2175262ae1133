#include "text/grammar/schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_set>

namespace treadle::grammar {
namespace {

constexpr int kDeepestNesting = 100;
constexpr int kDeepestComparison = 6;

/// What a keyword's value must be.
enum class Shape : uint8_t {
  note,
  reference,
  combination,
  type,
  anything,
  list,
  names,
  text,
  count,
  number,
  number_or_flag,
  divisor,
  schema,
  schemas,
  schema_or_schemas,
  schemas_by_name,
  no_duplicates,
  negation,
};

std::optional<Shape> shape_of(std::string_view keyword) {
  static constexpr std::pair<Shape, std::string_view> kKeywords[] = {
      {Shape::note,
       " $schema $id id $anchor $comment $defs definitions title description default examples example "
       "deprecated"
       " readOnly writeOnly contentEncoding contentMediaType discriminator propertyOrdering"
       " nullable externalDocs xml "},
      {Shape::reference, " $ref "},
      {Shape::combination, " allOf anyOf oneOf "},
      {Shape::type, " type "},
      {Shape::anything, " const "},
      {Shape::list, " enum "},
      {Shape::names, " required "},
      {Shape::text, " pattern format "},
      {Shape::count, " minLength maxLength minItems maxItems minProperties maxProperties "},
      {Shape::number, " minimum maximum "},
      {Shape::number_or_flag, " exclusiveMinimum exclusiveMaximum "},
      {Shape::divisor, " multipleOf "},
      {Shape::schema, " additionalProperties additionalItems propertyNames "},
      {Shape::schemas, " prefixItems "},
      {Shape::schema_or_schemas, " items "},
      {Shape::schemas_by_name, " properties "},
      {Shape::no_duplicates, " uniqueItems "},
      {Shape::negation, " not "},
  };
  if (keyword.starts_with("x-")) return Shape::note;
  if (keyword.find(' ') != std::string_view::npos) return std::nullopt;
  const std::string word = fmt::format(" {} ", keyword);
  for (const auto& [shape, keywords] : kKeywords) {
    if (keywords.find(word) != std::string_view::npos) return shape;
  }
  return std::nullopt;
}

/// Empty unless `type` is a type's name or a list of them.
std::optional<Types> named_types(const Json& type) {
  static constexpr std::pair<std::string_view, Types> kNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  if (type.is_array() && type.as_array().size() > std::size(kNames)) return std::nullopt;
  Types types = 0;
  for (const Json& name : type.is_array() ? std::span(type.as_array()) : std::span(&type, 1)) {
    const auto* found = std::ranges::find_if(
        kNames, [&](const auto& known) { return name.is_string() && known.first == name.as_string(); });
    if (found == std::end(kNames)) return std::nullopt;
    types |= found->second;
  }
  return types;
}

bool is_finite(const Json& value) {
  return value.is_number() && std::isfinite(value.as_number());
}

bool is_whole(const Json& value) {
  return is_finite(value) && value.as_number() == std::floor(value.as_number());
}

/// Undoes the escapes of a URI fragment, and then those of a JSON pointer.
std::string unescape(std::string_view segment) {
  std::string text;
  for (size_t index = 0; index < segment.size(); ++index) {
    const char* digits = segment.data() + index + 1;
    uint8_t byte = segment[index];
    if (byte == '%' && index + 2 < segment.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2)
      index += 2;
    text += static_cast<char>(byte);
  }
  for (size_t tilde = text.find('~'); tilde != std::string::npos && tilde + 1 < text.size();
       tilde = text.find('~', tilde + 1))
    text.replace(tilde, 2, text[tilde + 1] == '1' ? "/" : "~");
  return text;
}

const Json* child_of(const Json& parent, const std::string& key) {
  if (!parent.is_array()) return parent.find(key);
  size_t index = 0;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), index);
  const bool valid =
      error == std::errc() && end == key.data() + key.size() && index < parent.as_array().size();
  return valid ? &parent.as_array()[index] : nullptr;
}

std::span<const Json> list_of(const Json& value) {
  return value.is_array() ? std::span(value.as_array()) : std::span<const Json>();
}

std::span<const Json> prefix_of(const Json& schema) {
  return list_of(schema[schema["items"].is_array() ? "items" : "prefixItems"]);
}

void add_once(std::vector<const Json*>& list, const Json& entry) {
  if (std::ranges::find(list, &entry) == list.end()) list.push_back(&entry);
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return is_whole(value) ? kInteger : kFraction;
  if (value.is_string()) return kString;
  if (value.is_array()) return kArray;
  if (value.is_object()) return kObject;
  return value.is_bool() ? kBoolean : kNull;
}

Types Demands::types() const {
  Types types = 2 * kObject - 1;
  for (const Json* part : parts) {
    if (part->is_bool() || part->find("not") != nullptr) return 0;
    const Types nullable = (*part)["nullable"] == Json(true) ? kNull : 0;
    if (const Json* type = part->find("type")) types &= named_types(*type).value_or(0) | nullable;
  }
  return types;
}

std::optional<std::vector<const Json*>> Demands::constants(Budget& budget) const {
  std::optional<std::vector<const Json*>> values;
  const auto keep = [&](std::span<const Json> listed) {
    budget.spend(listed.size() * (values ? values->size() : 1));
    if (values) {
      std::erase_if(*values,
                    [&](const Json* value) { return std::ranges::find(listed, *value) == listed.end(); });
      return;
    }
    values.emplace();
    for (const Json& value : listed) values->push_back(&value);
  };
  for (const Json* part : parts) {
    if (const Json* value = part->find("const")) keep({value, 1});
    if (const Json* listed = part->find("enum")) keep(listed->as_array());
  }
  const Types allowed = types();
  if (values) std::erase_if(*values, [&](const Json* value) { return (type_of(*value) & allowed) == 0; });
  return values;
}

Counts Demands::counts(std::string_view least, std::string_view most) const {
  const auto count_of = [](const Json& bound, int32_t largest) {
    return static_cast<int32_t>(std::min<double>(bound.as_number(), largest));
  };
  Counts counts;
  for (const Json* part : parts) {
    if (const Json* bound = part->find(least))
      counts.least = std::max(counts.least, count_of(*bound, kUnbounded / 2));
    if (const Json* bound = part->find(most)) counts.most = count_of(*bound, counts.most);
  }
  return counts;
}

NumberRange Demands::numbers() const {
  NumberRange range((types() & kFraction) == 0);
  for (const Json* part : parts) range.restrict(*part);
  return range;
}

std::vector<std::string_view> Demands::required() const {
  std::vector<std::string_view> names;
  for (const Json* part : parts) {
    for (const Json& name : list_of((*part)["required"])) names.emplace_back(name.as_string());
  }
  return names;
}

Schema::Schema(const Json& schema, const Json& root, std::string_view path, Budget& budget)
    : root_(root), root_path_(path), budget_(budget) {
  discover(schema, root_path_);
  for (size_t index = 0; index < found_.size(); ++index) {  // NOLINT(modernize-loop-convert): the list grows
    const Json& one = *found_[index];
    if (one.is_bool()) continue;
    for (const auto& [keyword, value] : one.as_object()) check_keyword(one, keyword, value);
  }
  for (const Json* one : found_) check_nesting(*one, 0);
  for (const Json* one : found_) {
    if (one->find("oneOf") != nullptr) check_exclusive(*one);
  }
  check_required(schema);
}

void Schema::check_required(const Json& schema) const {
  if (schema["type"] != Json("object")) return;
  std::unordered_set<std::string_view> checked;
  for (const Json& name : list_of(schema["required"])) {
    if (!checked.insert(name.as_string()).second) continue;
    const Json& property = schema["properties"][name.as_string()];
    if (property.is_null() && schema["additionalProperties"] == Json(false)) {
      refuse(schema, "required",
             fmt::format("no output can satisfy it, as {} is not among the properties", name.dump()));
    }
    check_required(property);
  }
}

void Schema::refuse(const Json& schema, std::string_view keyword, std::string_view why) const {
  throw Refusal(fmt::format("{}.{}: {}", path_of(schema), keyword, why));
}

void Schema::discover(const Json& schema, std::string path) {
  budget_.spend(100 + path.size());
  if (!schema.is_object() && !schema.is_bool())
    throw Refusal(
        fmt::format("{}: a schema must be an object or a boolean, but is {}", path, schema.type_name()));
  if (paths_.emplace(&schema, std::move(path)).second) found_.push_back(&schema);
}

void Schema::check_keyword(const Json& schema, const std::string& keyword, const Json& value) {
  const auto require = [&](bool holds, std::string_view why) {
    if (!holds) refuse(schema, keyword, why);
  };
  const auto path = [&] { return fmt::format("{}.{}", path_of(schema), keyword); };
  std::optional<Shape> shape = shape_of(keyword);
  if (!shape) refuse(schema, keyword, "this keyword is not supported");
  if (shape == Shape::schema_or_schemas) shape = value.is_array() ? Shape::schemas : Shape::schema;
  switch (*shape) {
    case Shape::reference: {
      const Json& target = resolve(schema);
      std::string pointer = value.as_string().substr(1);
      std::ranges::replace(pointer, '/', '.');
      return discover(target, root_path_ + pointer);
    }
    case Shape::type:
      return require(named_types(value).has_value(), "it must name JSON types, such as \"string\"");
    case Shape::list:
      return require(value.is_array(), "it must be an array");
    case Shape::names:
      return require(value.is_array() && std::ranges::all_of(value.as_array(), &Json::is_string),
                     "it must be an array of strings");
    case Shape::text:
      return require(value.is_string(), "it must be a string");
    case Shape::count:
      return require(is_whole(value) && value.as_number() >= 0, "it must be a whole number from 0");
    case Shape::number:
    case Shape::number_or_flag:
      return require(is_finite(value) || (shape == Shape::number_or_flag && value.is_bool()),
                     "it must be a number");
    case Shape::divisor:
      return require(is_whole(value) && value.as_number() >= 1 && value.as_number() <= kLargestDivisor,
                     fmt::format("only whole numbers from 1 to {} are supported", kLargestDivisor));
    case Shape::schema:
      return discover(value, path());
    case Shape::combination:
    case Shape::schemas:
      require(value.is_array(), "it must be an array of schemas");
      for (size_t index = 0; index < value.as_array().size(); ++index)
        discover(value.as_array()[index], fmt::format("{}[{}]", path(), index));
      return;
    case Shape::schemas_by_name:
      require(value.is_object(), "it must be an object");
      for (const auto& [name, member] : value.as_object())
        discover(member, fmt::format("{}.{}", path(), name));
      return;
    case Shape::no_duplicates:
      return require(value == Json(false), "this keyword is supported only as false");
    case Shape::negation:
      return require(value == Json::object(), "this keyword is supported only as {}");
    default:
      return;
  }
}

const Json& Schema::resolve(const Json& schema) const {
  const Json& reference = schema["$ref"];
  std::string_view pointer = reference.is_string() ? std::string_view(reference.as_string()) : "";
  if (pointer != "#" && !pointer.starts_with("#/"))
    refuse(schema, "$ref", "only references within the schema, such as #/$defs/name, are supported");
  budget_.spend(pointer.size());
  const Json* target = &root_;
  for (pointer.remove_prefix(1); !pointer.empty();) {
    const std::string_view segment = pointer.substr(1, pointer.find('/', 1) - 1);
    target = child_of(*target, unescape(segment));
    if (target == nullptr) refuse(schema, "$ref", fmt::format("there is nothing at {}", reference.dump()));
    pointer.remove_prefix(1 + segment.size());
  }
  return *target;
}

int Schema::check_nesting(const Json& schema, int depth) {
  if (const auto known = heights_.find(&schema); known != heights_.end()) return known->second;
  int height = 0;
  const auto visit = [&](std::string_view keyword, const Json& inner) {
    if (depth < kDeepestNesting) height = std::max(height, 1 + check_nesting(inner, depth + 1));
    if (depth == kDeepestNesting || height > kDeepestNesting)
      refuse(schema, keyword,
             "it leads back to itself without an object or array between, or nests too deeply");
  };
  if (schema.find("$ref") != nullptr) visit("$ref", resolve(schema));
  for (const std::string_view keyword : {"allOf", "anyOf", "oneOf"}) {
    for (const Json& inner : list_of(schema[keyword])) visit(keyword, inner);
  }
  return heights_[&schema] = height;
}

void Schema::check_exclusive(const Json& schema) {
  const Json& options = schema["oneOf"];
  if (const Json& tag = schema["discriminator"]["propertyName"]; tag.is_string()) {
    const Json& demand = discriminators_[&options] = Json::object({{"required", Json::array({tag})}});
    paths_.emplace(&demand, path_of(schema));
  }
  const std::vector<Demands> all = branches({{&schema}, {&options}});
  for (size_t one = 0; one < all.size(); ++one) {
    for (size_t other = one + 1; other < all.size(); ++other) {
      if (!are_disjoint(all[one], all[other], 0))
        refuse(schema, "oneOf",
               fmt::format("a value might match both alternative {} and {}; use anyOf", one, other));
    }
  }
}

bool Schema::are_disjoint(const Demands& one, const Demands& other, int depth) const {
  budget_.spend(100);
  if (depth > kDeepestComparison) return false;
  if (!one.forks.empty()) {
    return std::ranges::all_of(branches(one),
                               [&](const Demands& branch) { return are_disjoint(other, branch, depth + 1); });
  }
  if (!other.forks.empty()) return are_disjoint(other, one, depth);
  Demands both = one;
  both.parts.insert(both.parts.end(), other.parts.begin(), other.parts.end());
  if (const auto values = both.constants(budget_)) return values->empty();
  Types shared = both.types();
  if (both.numbers().empty()) shared &= ~kNumber;
  if (shared != kObject) return shared == 0;
  const std::vector<std::string_view> required = both.required();
  budget_.spend(required.size());
  return std::ranges::any_of(required, [&](std::string_view name) {
    return are_disjoint(member(one, name), member(other, name), depth + 1);
  });
}

void Schema::add(Demands& demands, const Json& schema) const {
  budget_.spend(20 + demands.parts.size() + demands.forks.size());
  if (schema.is_bool()) {
    if (!schema.as_bool()) add_once(demands.parts, schema);
    return;
  }
  for (const auto& [keyword, value] : schema.as_object()) {
    budget_.spend(20);
    if (keyword == "$ref") {
      add(demands, resolve(schema));
    } else if (keyword == "allOf") {
      for (const Json& part : value.as_array()) add(demands, part);
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      add_once(demands.forks, value);
    } else if (shape_of(keyword) != Shape::note) {
      add_once(demands.parts, schema);
    }
  }
}

std::vector<Demands> Schema::branches(Demands demands) const {
  const Json& options = *demands.forks[0];
  demands.forks.erase(demands.forks.begin());
  std::vector<Demands> all;
  for (const Json& option : options.as_array()) {
    add(all.emplace_back(demands), option);
    if (const auto tag = discriminators_.find(&options); tag != discriminators_.end())
      add(all.back(), tag->second);
  }
  return all;
}

Demands Schema::member(const Demands& object, std::optional<std::string_view> name) const {
  Demands demands;
  budget_.spend((10 + name.value_or("").size() / 8) * object.parts.size());
  for (const Json* part : object.parts) {
    const Json* schema = name ? (*part)["properties"].find(*name) : nullptr;
    if (schema == nullptr) schema = part->find("additionalProperties");
    if (schema != nullptr) add(demands, *schema);
  }
  return demands;
}

Demands Schema::item(const Demands& array, size_t index) const {
  Demands demands;
  budget_.spend(10 * array.parts.size());
  for (const Json* part : array.parts) {
    const std::span<const Json> prefix = prefix_of(*part);
    const Json* schema = index < prefix.size()
                             ? &prefix[index]
                             : part->find((*part)["items"].is_array() ? "additionalItems" : "items");
    if (schema != nullptr) add(demands, *schema);
  }
  return demands;
}

size_t Schema::prefix_length(const Demands& array) {
  size_t length = 0;
  for (const Json* part : array.parts) length = std::max(length, prefix_of(*part).size());
  return length;
}

}  // namespace treadle::grammar
