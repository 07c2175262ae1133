#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace treadle::tokenizer {

/// Keeps a damaged id from sizing a huge table.
constexpr int32_t kLargestCount = (1 << 24) - 1;

/// A value in a JSON file that knows where it is, so that every error names the file and the field.
/// An absent value counts as null.
class Field {
 public:
  Field(const Json& document, std::string file) : json_(&document), file_(std::move(file)) {}

  const Json& json() const { return *json_; }
  bool is_null() const { return json_->is_null(); }

  Field operator[](std::string_view key) const;
  /// The item at an index that exists.
  Field item(size_t index) const;
  /// Null has no items.
  std::vector<Field> items() const;

  const Json::Array& array() const;
  const std::vector<Json::Member>& members() const;
  const std::string& string() const;
  std::string string_or(std::string_view fallback) const;
  bool bool_or(bool fallback) const;
  /// A token id or a length.
  int32_t count() const;

  /// The "type" of a component.
  const std::string& type() const;
  [[noreturn]] void reject_type() const;
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  Field child(const Json& json, std::string_view step) const;
  void expect(bool satisfied, std::string_view wanted) const;

  const Json* json_;
  std::string file_;
  std::string path_;
};

/// The steps of a component in order, with any Sequence (whose list is under `list_key`) opened up.
std::vector<Field> steps_of(const Field& component, std::string_view list_key);

/// The text that a step puts in, which must be short.
const std::string& inserted_text(const Field& field);
/// Steps that each lengthen what the last one gave could otherwise fill the memory.
void check_growth(std::string_view component, size_t given_bytes, size_t bytes);

}  // namespace treadle::tokenizer
