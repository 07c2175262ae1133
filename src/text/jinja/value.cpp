#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace treadle::jinja {
namespace {

constexpr size_t kMaxValueBytes = 4 * kMaxTextBytes;
constexpr int kMaxValueDepth = 600;
constexpr size_t kLongestScan = 12;

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && *other == entry.second;
         });
}

}  // namespace

void Extent::include(const Extent& member) {
  bytes += sizeof(Value) + member.bytes;
  depth = std::max(depth, member.depth + 1);
  if (bytes > kMaxValueBytes) fail("a list or dict is larger than {} MiB", kMaxValueBytes >> 20);
  if (depth > kMaxValueDepth) fail("a value is nested more than {} deep", kMaxValueDepth);
}

Value::Value(Text text) : kind_(Kind::string), data_(std::make_shared<Text>(std::move(text))) {}
Value::Value(Items items, Kind kind) : kind_(kind), data_(std::make_shared<Items>(std::move(items))) {}
Value::Value(Dict dict) : kind_(Kind::dict), data_(std::make_shared<Dict>(std::move(dict))) {}

Value Value::undefined(const Value& name) {
  Value result;
  result.kind_ = Kind::undefined;
  if (name.is_string()) result.data_ = name.data_;
  return result;
}

Value Value::forbidden(const Value& message) {
  Value result = undefined(message);
  result.integer_ = 1;
  return result;
}

Value Value::tuple(std::initializer_list<Value> members) {
  return {Items(members), Kind::tuple};
}

Value Value::markup(Text text) {
  Value result(std::move(text));
  result.integer_ = 1;
  return result;
}

Value Value::from_json(const Json& json, bool marked) {
  if (json.is_string()) return Text(json.as_string(), marked);
  if (json.is_bool()) return json.as_bool();
  if (json.is_integer()) return json.as_integer();
  if (json.is_number()) return json.as_number();
  if (json.is_array()) {
    Items items;
    for (const Json& item : json.as_array()) items.push(from_json(item, marked));
    return items;
  }
  if (json.is_null()) return {};
  Dict dict;
  for (const auto& [key, member] : json.as_object()) dict.set(Text(key, marked), from_json(member, marked));
  return dict;
}

int64_t Value::integer() const {
  if (!is_integer()) fail_expected("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) fail_expected("a number");
  return kind_ == Kind::real ? real_ : static_cast<double>(integer_);
}

const Text& Value::text() const {
  if (!is_string()) fail_expected("a string");
  return *static_cast<const Text*>(data_.get());
}

const Items& Value::items() const {
  if (!has_items()) fail_expected("a list");
  return *static_cast<const Items*>(data_.get());
}

const Dict& Value::dict() const {
  if (!is_dict()) fail_expected("a dict");
  return *static_cast<const Dict*>(data_.get());
}

Object* Value::object() const {
  return kind_ == Kind::object ? static_cast<Object*>(data_.get()) : nullptr;
}

Text Value::take_text() && {
  if (is_string() && data_.use_count() == 1) return std::move(*static_cast<Text*>(data_.get()));
  return text();
}

Value Value::with_text(Text text) const {
  return is_markup() ? markup(std::move(text)) : Value(std::move(text));
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is_dict()) return dict().size() != 0;
  if (kind_ == Kind::generator || kind_ == Kind::object) return true;
  return has_items() && !items().empty();
}

bool Value::is_same_as(const Value& other) const {
  if (kind_ != other.kind_ || is_undefined()) return false;
  return data_ != nullptr ? data_ == other.data_ : *this == other;
}

bool Value::operator==(const Value& other) const {
  if (is_integer() && other.is_integer()) return integer_ == other.integer_;
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind_ != other.kind_) return false;
  if (is_undefined() || data_ == other.data_) return true;
  if (is_string()) return view() == other.view();
  if (is_dict()) return equal_dicts(dict(), other.dict());
  if (kind_ == Kind::generator || kind_ == Kind::object) return false;
  const Items& mine = items();
  const Items& theirs = other.items();
  if (kind_ == Kind::view) return std::is_permutation(mine.begin(), mine.end(), theirs.begin(), theirs.end());
  return std::equal(mine.begin(), mine.end(), theirs.begin(), theirs.end());
}

size_t Value::hash() const {
  if (is_string()) return std::hash<std::string_view>()(view());
  if (is_number()) return std::hash<double>()(number());
  if (kind_ == Kind::list || is_dict()) fail("a {} cannot be a key", type_name());
  size_t combined = 0;
  if (kind_ == Kind::tuple) {
    for (const Value& member : items()) combined = combined * 31 + member.hash();
  }
  return combined;
}

Extent Value::extent() const {
  if (is_string()) return {.bytes = sizeof(Text) + text().size()};
  if (has_items()) return items().extent();
  if (is_dict()) return dict().extent();
  return kind_ == Kind::object ? object()->extent() : Extent{};
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 12> kNames = {"undefined", "None",      "bool",      "int",
                                                       "float",     "str",       "list",      "tuple",
                                                       "range",     "dict view", "generator", "dict"};
  return kind_ == Kind::object ? object()->type_name() : kNames[static_cast<size_t>(kind_)];
}

void Value::require_defined() const {
  if (!is_undefined()) return;
  if (data_ == nullptr) fail("a value is undefined");
  const std::string_view detail = static_cast<const Text*>(data_.get())->view();
  if (integer_ != 0) fail("{}", detail);
  fail("'{}' is undefined", detail);
}

void Value::fail_expected(std::string_view expected) const {
  require_defined();
  fail("expected {}, not {}", expected, type_name());
}

Items::Items(const std::vector<Value>& members) {
  members_.reserve(members.size());
  for (const Value& member : members) push(member);
}

void Items::push(Value member) {
  extent_.include(member.extent());
  members_.push_back(std::move(member));
}

void Items::extend(const Items& other) {
  extent_.include({other.extent_.bytes, other.extent_.depth - 1});
  members_.insert(members_.end(), other.begin(), other.end());
}

size_t Dict::position(const Value& key) const {
  if (positions_.empty()) {
    if (!key.is_string()) key.hash();  // refuses what cannot be a key
    return std::find_if(begin(), end(), [&](const Entry& entry) { return entry.first == key; }) - begin();
  }
  for (auto [candidate, last] = positions_.equal_range(key.hash()); candidate != last; ++candidate) {
    if (entries_[candidate->second].first == key) return candidate->second;
  }
  return size();
}

const Value* Dict::find(const Value& key) const {
  const size_t index = position(key);
  return index < size() ? &entries_[index].second : nullptr;
}

void Dict::set(Value key, Value value) {
  const size_t index = position(key);
  if (index < size()) {
    extent_.bytes -= sizeof(Value) + entries_[index].second.extent().bytes;
    extent_.include(value.extent());
    entries_[index].second = std::move(value);
    return;
  }
  extent_.include(key.extent());
  extent_.include(value.extent());
  entries_.emplace_back(std::move(key), std::move(value));
  if (size() <= kLongestScan) return;
  for (size_t i = positions_.size(); i < size(); ++i) positions_.emplace(entries_[i].first.hash(), i);
}

Items Dict::keys() const {
  Items result;
  for (const Entry& entry : entries_) result.push(entry.first);
  return result;
}

Items Dict::pairs() const {
  Items result;
  for (const auto& [key, value] : entries_) result.push(Value::tuple({key, value}));
  return result;
}

Text Object::repr(int /*depth*/) {
  return Text(fmt::format("<{}>", type_name()));
}

std::optional<Value> Object::attribute(const Value& /*name*/) {
  return std::nullopt;
}

Value Object::call(Arguments&& /*arguments*/) {
  fail("a {} cannot be called", type_name());
}

}  // namespace treadle::jinja
