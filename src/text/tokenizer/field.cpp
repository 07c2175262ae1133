#include "text/tokenizer/field.h"

#include "core/error.h"

namespace treadle::tokenizer {

Field Field::child(const Json& json, std::string_view step) const {
  Field result(json, file_);
  result.path_ = path_ + std::string(step);
  return result;
}

Field Field::operator[](std::string_view key) const {
  expect(json_->is_object() || is_null(), "an object");
  return child((*json_)[key], fmt::format("{}{}", path_.empty() ? "" : ".", key));
}

Field Field::item(size_t index) const {
  return child(array()[index], fmt::format("[{}]", index));
}

std::vector<Field> Field::items() const {
  std::vector<Field> result;
  if (is_null()) return result;
  for (size_t i = 0; i < array().size(); ++i) result.push_back(item(i));
  return result;
}

const Json::Array& Field::array() const {
  expect(json_->is_array(), "an array");
  return json_->as_array();
}

const std::vector<Json::Member>& Field::members() const {
  expect(json_->is_object(), "an object");
  return json_->as_object();
}

const std::string& Field::string() const {
  expect(json_->is_string(), "a string");
  return json_->as_string();
}

std::string Field::string_or(std::string_view fallback) const {
  return is_null() ? std::string(fallback) : string();
}

bool Field::bool_or(bool fallback) const {
  if (is_null()) return fallback;
  expect(json_->is_bool(), "true or false");
  return json_->as_bool();
}

int32_t Field::count() const {
  expect(json_->is_integer(), "an integer");
  const int64_t value = json_->as_integer();
  if (value < 0 || value > kLargestCount)
    reject(fmt::format("{} is not between 0 and {}", value, kLargestCount));
  return static_cast<int32_t>(value);
}

const std::string& Field::type() const {
  return (*this)["type"].string();
}

void Field::reject_type() const {
  const Field name = (*this)["type"];
  name.reject(name.json().dump() + " is not supported");
}

void Field::reject(std::string_view problem) const {
  if (path_.empty()) fail("{}: {}", file_, problem);
  fail("{}: {}: {}", file_, path_, problem);
}

void Field::expect(bool satisfied, std::string_view wanted) const {
  if (satisfied) return;
  reject(fmt::format("expected {} but found {}", wanted, is_null() ? "nothing" : json_->type_name()));
}

std::vector<Field> steps_of(const Field& component, std::string_view list_key) {
  if (component.is_null()) return {};
  if (component.type() != "Sequence") return {component};
  const Field list = component[list_key];
  std::vector<Field> steps;
  for (size_t i = 0; i < list.array().size(); ++i) {
    for (Field& step : steps_of(list.item(i), list_key)) steps.push_back(std::move(step));
  }
  constexpr size_t kMostSteps = 1000;  // The pre-tokenizer recurses through them.
  if (steps.size() > kMostSteps) list.reject(fmt::format("there are more than {} steps", kMostSteps));
  return steps;
}

const std::string& inserted_text(const Field& field) {
  constexpr size_t kLongest = 64;
  if (field.string().size() > kLongest) field.reject(fmt::format("it is longer than {} bytes", kLongest));
  return field.string();
}

void check_growth(std::string_view component, size_t given_bytes, size_t bytes) {
  constexpr size_t kMostTimes = 32;  // NFKC makes 33 bytes of one character's three.
  constexpr size_t kSlackBytes = 256;
  if (bytes > kMostTimes * given_bytes + kSlackBytes)
    fail("the {} of tokenizer.json makes a text more than {} times as long", component, kMostTimes);
}

}  // namespace treadle::tokenizer
