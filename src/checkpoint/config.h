#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace treadle {

/// Typed access to an object of a JSON file. A null member counts as absent, and every error names the
/// file and the key.
class Config {
 public:
  Config(Json object, std::string path, std::string key_prefix = "");

  /// A model's config.json with its spellings unified: `text_config` is laid over the top level, and
  /// `rope_parameters` also appears as `rope_theta` and `rope_scaling`.
  static Config of_model(Json object, std::string path);

  const Json& json() const { return object_; }
  const std::string& path() const { return path_; }
  bool has(std::string_view key) const { return !object_[key].is_null(); }
  /// The first of several spellings that is present, or else the first of them.
  std::string_view spelling(std::initializer_list<std::string_view> keys) const;

  /// A whole number above zero.
  int size(std::string_view key, std::optional<int> fallback = {}) const;
  int size_within(std::string_view key, int least, int most) const;
  /// A whole number, zero included.
  int count(std::string_view key, std::optional<int> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  /// Empty when absent; a single value counts as a list of one.
  Json::Array list(std::string_view key) const;
  /// An empty one when absent.
  Config child(std::string_view key) const;

  /// A copy with a member set, in `text_config` too if there is one.
  Config with(const std::string& key, const Json& value) const;
  /// The same unless the key is there. A null counts as there, since it often turns a feature off.
  Config with_default(const std::string& key, const Json& value) const;
  /// The same for each member of an object, given as text.
  Config with_defaults(std::string_view object) const;

  /// Throws "<file>: '<key>' <problem>".
  [[noreturn]] void reject(std::string_view key, std::string_view problem) const;

 private:
  int whole_number(std::string_view key, std::optional<int> fallback, int least, int most) const;
  [[noreturn]] void expected(std::string_view key, std::string_view what) const;

  Json object_;
  std::string path_;
  std::string key_prefix_;
};

}  // namespace treadle
