#include "core/json.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"

namespace treadle {

/// Members in order, with an open-addressing index once a linear search would be slow.
struct Json::Object {
  static constexpr size_t kIndexedFrom = 16;
  std::vector<Member> members;
  std::vector<uint32_t> slots;  // member index + 1, or 0 when empty

  size_t slot_of(std::string_view key) const {
    const size_t mask = slots.size() - 1;
    size_t slot = std::hash<std::string_view>{}(key)&mask;
    while (slots[slot] != 0 && members[slots[slot] - 1].first != key) slot = (slot + 1) & mask;
    return slot;
  }

  Json* find(std::string_view key) {
    if (!slots.empty()) {
      const uint32_t entry = slots[slot_of(key)];
      return entry == 0 ? nullptr : &members[entry - 1].second;
    }
    for (Member& member : members) {
      if (member.first == key) return &member.second;
    }
    return nullptr;
  }

  void rebuild_index() {
    slots.clear();
    if (members.size() < kIndexedFrom) return;
    size_t size = 1;
    while (size < members.size() * 4) size *= 2;
    slots.resize(size);
    for (size_t i = 0; i < members.size(); ++i) slots[slot_of(members[i].first)] = i + 1;
  }

  Json& append(std::string key, Json value) {
    members.emplace_back(std::move(key), std::move(value));
    if (members.size() * 2 > slots.size()) {
      rebuild_index();
    } else {
      slots[slot_of(members.back().first)] = members.size();
    }
    return members.back().second;
  }
};

namespace {

std::string_view name_of(Json::Type type) {
  constexpr std::array<std::string_view, 7> kNames = {"null",     "a boolean", "an integer", "a number",
                                                      "a string", "an array",  "an object"};
  return kNames[static_cast<size_t>(type)];
}

}  // namespace

Json::Json(std::string value) : type_(Type::string) {
  value_.string = new std::string(std::move(value));
}

Json::Json(Array items) : type_(Type::array) {
  value_.array = new Array(std::move(items));
}

Json::Json(const Json& other) : type_(other.type_), value_(other.value_) {
  if (is_string()) value_.string = new std::string(*other.value_.string);
  if (is_array()) value_.array = new Array(*other.value_.array);
  if (is_object()) value_.object = new Object(*other.value_.object);
}

Json& Json::operator=(Json other) noexcept {
  std::swap(type_, other.type_);
  std::swap(value_, other.value_);
  return *this;
}

Json::~Json() {
  if (is_string()) delete value_.string;
  if (is_array()) delete value_.array;
  if (is_object()) delete value_.object;
}

Json Json::array(std::initializer_list<Json> items) {
  return Array(items.begin(), items.end());
}

Json Json::object(std::initializer_list<Member> members) {
  Json result;
  result.value_.object = new Object();
  result.type_ = Type::object;
  for (const Member& member : members) result.set(member.first, member.second);
  return result;
}

std::string_view Json::type_name() const {
  return name_of(type_);
}

void Json::expect(Type type) const {
  if (type_ != type) fail("expected {} but found {}", name_of(type), type_name());
}

bool Json::as_bool() const {
  expect(Type::boolean);
  return value_.integer != 0;
}

int64_t Json::as_integer() const {
  if (type_ == Type::real && std::abs(value_.real) < 0x1p63 && std::trunc(value_.real) == value_.real) {
    return static_cast<int64_t>(value_.real);
  }
  expect(Type::integer);
  return value_.integer;
}

double Json::as_number() const {
  if (is_integer()) return static_cast<double>(value_.integer);
  expect(Type::real);
  return value_.real;
}

const std::string& Json::as_string() const {
  expect(Type::string);
  return *value_.string;
}

const Json::Array& Json::as_array() const {
  expect(Type::array);
  return *value_.array;
}

Json::Array& Json::as_array() {
  expect(Type::array);
  return *value_.array;
}

const std::vector<Json::Member>& Json::as_object() const {
  expect(Type::object);
  return value_.object->members;
}

const Json* Json::find(std::string_view key) const {
  return is_object() ? value_.object->find(key) : nullptr;
}

Json* Json::find(std::string_view key) {
  return is_object() ? value_.object->find(key) : nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json absent{};
  const Json* member = find(key);
  return member != nullptr ? *member : absent;
}

Json& Json::set(std::string key, Json value) {
  if (is_null()) *this = object();
  expect(Type::object);
  if (Json* member = find(key)) return *member = std::move(value);
  return value_.object->append(std::move(key), std::move(value));
}

void Json::erase(std::string_view key) {
  expect(Type::object);
  std::erase_if(value_.object->members, [&](const Member& member) { return member.first == key; });
  value_.object->rebuild_index();
}

void Json::push_back(Json value) {
  if (is_null()) *this = array();
  as_array().push_back(std::move(value));
}

bool Json::operator==(const Json& other) const {
  if (type_ != other.type_) return is_number() && other.is_number() && as_number() == other.as_number();
  switch (type_) {
    case Type::null:
      return true;
    case Type::boolean:
    case Type::integer:
      return value_.integer == other.value_.integer;
    case Type::real:
      return value_.real == other.value_.real;
    case Type::string:
      return as_string() == other.as_string();
    case Type::array:
      return as_array() == other.as_array();
    case Type::object:
      break;
  }
  return as_object().size() == other.as_object().size() &&
         std::all_of(as_object().begin(), as_object().end(), [&](const Member& member) {
           const Json* counterpart = other.find(member.first);
           return counterpart != nullptr && *counterpart == member.second;
         });
}

}  // namespace treadle
