#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json.h"

namespace treadle {

/// A part of a request's body, which knows its own name. A null value is an absent one, and a value of the
/// wrong type or range is a 400 that names it.
class Field {
 public:
  explicit Field(const Json& value, std::string name = {}) : value_(&value), name_(std::move(name)) {}

  const Json& json() const { return *value_; }
  const std::string& name() const { return name_; }
  explicit operator bool() const { return !value_->is_null(); }

  /// A member of an object. All members of an absent object are absent.
  Field operator[](std::string_view key) const;
  const std::vector<Json::Member>& members() const;
  /// An absent list is empty.
  std::vector<Field> items() const;
  const Field& required() const;

  std::optional<bool> boolean() const;
  std::optional<int64_t> integer() const;
  std::optional<int> integer(int least, int most) const;
  std::optional<float> number() const;
  std::optional<std::string> string() const;
  std::vector<int32_t> token_ids(int vocabulary) const;

 private:
  /// False if the value is absent.
  bool expect(bool has_type, std::string_view type) const;

  const Json* value_;
  std::string name_;
};

}  // namespace treadle
