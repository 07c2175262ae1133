#include "checkpoint/config.h"

#include <cmath>

#include "core/error.h"

namespace treadle {
namespace {

// Beyond any real model, and small enough that the sum of a few sizes fits an int.
constexpr int kLargestSize = 1 << 28;

void unify_rope_keys(Json& config) {
  const Json parameters = config["rope_parameters"];
  if (!parameters.is_object()) return;
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (!parameters[key].is_null()) config.set(key, parameters[key]);
  }
  const Json& type = parameters["rope_type"].is_null() ? parameters["type"] : parameters["rope_type"];
  if (!config["rope_scaling"].is_null() || type.is_null()) return;
  if (type == Json("default")) {
    config.set("rope_scaling", nullptr);
  } else {
    config.set("rope_scaling", parameters).erase("rope_theta");
  }
}

}  // namespace

Config::Config(Json object, std::string path, std::string key_prefix)
    : object_(std::move(object)), path_(std::move(path)), key_prefix_(std::move(key_prefix)) {
  if (!object_.is_object()) fail("{}: expected a JSON object, found {}", path_, object_.type_name());
}

Config Config::of_model(Json object, std::string path) {
  if (Json text = object["text_config"]; text.is_object()) {
    unify_rope_keys(text);
    // Where the two levels disagree on tying the head, neither can be trusted, and the tensors decide.
    constexpr std::string_view kTie = "tie_word_embeddings";
    if (object[kTie].is_bool() && text[kTie].is_bool() && object[kTie] != text[kTie]) {
      object.erase(kTie);
      text.erase(kTie);
    }
    object.set("text_config", text);
    for (const auto& [key, value] : text.as_object()) {
      // The outer type decides the family, and an outer null must not hide an inner value or the reverse.
      const bool keep_outer = !object[key].is_null() && (key == "model_type" || value.is_null());
      if (!keep_outer) object.set(key, value);
    }
  }
  if (object.is_object()) unify_rope_keys(object);
  return {std::move(object), std::move(path)};
}

std::string_view Config::spelling(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (has(key)) return key;
  }
  return *keys.begin();
}

int Config::whole_number(std::string_view key, std::optional<int> fallback, int least, int most) const {
  if (!has(key) && fallback) return *fallback;
  const double value = object_[key].is_number() ? object_[key].as_number() : -1;
  if (value < least || value > most || value != std::floor(value)) {
    expected(key, fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<int>(value);
}

int Config::size(std::string_view key, std::optional<int> fallback) const {
  return whole_number(key, fallback, 1, kLargestSize);
}

int Config::size_within(std::string_view key, int least, int most) const {
  return whole_number(key, {}, least, most);
}

int Config::count(std::string_view key, std::optional<int> fallback) const {
  return whole_number(key, fallback, 0, kLargestSize);
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!object_[key].is_number() || !std::isfinite(object_[key].as_number())) expected(key, "a finite number");
  return object_[key].as_number();
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) expected(key, "above zero");
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!object_[key].is_bool()) expected(key, "true or false");
  return object_[key].as_bool();
}

std::string Config::text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (!has(key) && fallback) return std::string(*fallback);
  if (!object_[key].is_string()) expected(key, "a string");
  return object_[key].as_string();
}

Json::Array Config::list(std::string_view key) const {
  if (!has(key)) return {};
  return object_[key].is_array() ? object_[key].as_array() : Json::Array{object_[key]};
}

Config Config::child(std::string_view key) const {
  if (has(key) && !object_[key].is_object()) expected(key, "an object");
  return {has(key) ? object_[key] : Json::object(), path_, fmt::format("{}{}.", key_prefix_, key)};
}

Config Config::with(const std::string& key, const Json& value) const {
  Config result = *this;
  result.object_.set(key, value);
  if (object_["text_config"].is_object()) result.object_.find("text_config")->set(key, value);
  return result;
}

Config Config::with_default(const std::string& key, const Json& value) const {
  const Json* given = object_.find(key);
  return with(key, given != nullptr ? *given : value);
}

Config Config::with_defaults(std::string_view object) const {
  Config result = *this;
  const Json defaults = Json::parse(object);
  for (const auto& [key, value] : defaults.as_object()) result = result.with_default(key, value);
  return result;
}

void Config::reject(std::string_view key, std::string_view problem) const {
  fail("{}: '{}{}' {}", path_, key_prefix_, key, problem);
}

void Config::expected(std::string_view key, std::string_view what) const {
  if (!has(key)) reject(key, fmt::format("is missing; it must be {}", what));
  const Json& value = object_[key];
  reject(key, fmt::format("must be {}, not {}", what,
                          value.is_number() ? value.dump() : std::string(value.type_name())));
}

}  // namespace treadle
