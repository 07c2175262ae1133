#include "server/fields.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "server/api_error.h"

namespace treadle {

bool Field::expect(bool has_type, std::string_view type) const {
  if (*this && !has_type) reject(name_, "must be {}, not {}", type, value_->type_name());
  return has_type;
}

Field Field::operator[](std::string_view key) const {
  expect(value_->is_object(), "an object");
  return Field((*value_)[key], name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key));
}

const std::vector<Json::Member>& Field::members() const {
  static const std::vector<Json::Member> kNone;
  return expect(value_->is_object(), "an object") ? value_->as_object() : kNone;
}

std::vector<Field> Field::items() const {
  std::vector<Field> items;
  if (!expect(value_->is_array(), "an array")) return items;
  for (const Json& item : value_->as_array())
    items.emplace_back(item, fmt::format("{}[{}]", name_, items.size()));
  return items;
}

const Field& Field::required() const {
  if (!*this) reject(name_, "is required");
  return *this;
}

std::optional<bool> Field::boolean() const {
  return expect(value_->is_bool(), "true or false") ? std::optional(value_->as_bool()) : std::nullopt;
}

std::optional<int64_t> Field::integer() const {
  if (!expect(value_->is_number(), "a whole number")) return std::nullopt;
  if (value_->is_integer()) return value_->as_integer();
  const double real = value_->as_number();
  if (!std::isfinite(real) || real != std::floor(real)) reject(name_, "must be a whole number, not {}", real);
  // Wrapping into 63 bits would turn a huge limit into a small one.
  return static_cast<int64_t>(std::clamp(real, -0x1p62, 0x1p62));
}

std::optional<int> Field::integer(int least, int most) const {
  const std::optional<int64_t> value = integer();
  if (!value) return std::nullopt;
  if (*value < least || *value > most)
    reject(name_, "must be from {} to {}, but is {}", least, most, value_->dump());
  return static_cast<int>(*value);
}

std::optional<float> Field::number() const {
  if (!expect(value_->is_number(), "a number")) return std::nullopt;
  const double real = value_->as_number();
  if (std::isnan(real) || (std::isfinite(real) && std::abs(real) > FLT_MAX)) reject(name_, "is out of range");
  return static_cast<float>(real);
}

std::optional<std::string> Field::string() const {
  return expect(value_->is_string(), "a string") ? std::optional(value_->as_string()) : std::nullopt;
}

std::vector<int32_t> Field::token_ids(int vocabulary) const {
  std::vector<int32_t> ids;
  if (!expect(value_->is_array(), "an array of token ids")) return ids;
  for (const Json& item : value_->as_array()) {
    if (!item.is_integer()) reject(name_, "must hold token ids only, but has {}", item.type_name());
    const int64_t id = item.as_integer();
    if (id < 0 || id >= vocabulary)
      reject(name_, "has the token {}, but ids run from 0 to {}", id, vocabulary - 1);
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

}  // namespace treadle
