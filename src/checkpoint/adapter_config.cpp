#include "checkpoint/adapter_config.h"

#include <algorithm>
#include <cmath>
#include <regex>

#include "checkpoint/module_name.h"
#include "core/error.h"
#include "core/file.h"

namespace treadle {
namespace {

/// PEFT's settings that do more than add a product of two factors.
constexpr std::string_view kUnsupportedSettings[] = {
    "use_dora",          "modules_to_save",         "lora_bias",  "trainable_token_indices",
    "layer_replication", "alora_invocation_tokens", "use_qalora", "use_bdlora",
    "arrow_config",
};

/// Ways to start training that also change the base model's weights.
constexpr std::string_view kDecompositions[] = {"pissa", "olora", "corda", "loftq", "lora_ga"};

Config read_config(const std::string& folder) {
  const std::string path = folder + "/adapter_config.json";
  if (!path_exists(path)) fail("{} is missing; give a LoRA folder from mlx-lm or PEFT", path);
  return {read_json_file(path), path};
}

bool is_set(const Json& value) {
  return !value.is_null() && value != Json(false) && value != Json::array() && value != Json::object();
}

void expect_text(const Config& config, std::string_view key, std::string_view wanted) {
  if (const std::string found = config.text(key, wanted); found != wanted)
    config.reject(
        key, fmt::format("is '{}', but only '{}' is supported; merge the adapter where it was trained", found,
                         wanted));
}

void check_peft(const Config& config) {
  expect_text(config, "peft_type", "LORA");
  expect_text(config, "bias", "none");
  for (const std::string_view key : kUnsupportedSettings) {
    if (is_set(config.json()[key]))
      config.reject(key, "is set, which is not supported; merge the adapter where it was trained");
  }
  const Json& start = config.json()["init_lora_weights"];
  const auto names_it = [&](std::string_view method) { return start.as_string().starts_with(method); };
  if (start.is_string() && std::ranges::any_of(kDecompositions, names_it))
    config.reject("init_lora_weights",
                  "changes the base model too; have PEFT save the adapter as plain LoRA");
}

/// The first key that matches the module's last parts, as a regular expression. Else an empty one.
std::string matching_key(const Config& patterns, const std::string& module) {
  constexpr size_t kLongest = 1000;  // The matcher recurses over both.
  for (const auto& [key, unused] : patterns.json().as_object()) {
    if (std::max(key.size(), module.size()) > kLongest)
      patterns.reject(key.substr(0, 40), "or a tensor's name is too long");
    try {
      // Without this flag of libstdc++'s, a pattern such as (.*)*x would backtrack for ever.
      constexpr auto kFlags = std::regex::ECMAScript | std::regex_constants::__polynomial;
      if (std::regex_match(module, std::regex(fmt::format(R"((.*\.)?({}))", key), kFlags))) return key;
    } catch (const std::regex_error&) {
      patterns.reject(key, "is not a regular expression that can be read");
    }
  }
  return "";
}

}  // namespace

AdapterConfig::AdapterConfig(const std::string& folder) : config_(read_config(folder)) {
  is_peft() ? check_peft(config_) : expect_text(config_, "fine_tune_type", "lora");
}

AdapterConfig::Strength AdapterConfig::strength_of(const std::string& module) const {
  if (is_peft()) {
    const Config ranks = config_.child("rank_pattern");
    const Config alphas = config_.child("alpha_pattern");
    const int rank = ranks.size(matching_key(ranks, module), config_.size("r", 8));
    const double alpha = alphas.number(matching_key(alphas, module), config_.number("lora_alpha", 8));
    return {rank, static_cast<float>(alpha / (config_.flag("use_rslora", false) ? std::sqrt(rank) : rank))};
  }
  if (config_.has("rank") && !config_.has("lora_parameters"))
    return {config_.size("rank"), static_cast<float>(config_.number("alpha") / config_.size("rank"))};
  const Config parameters = config_.child("lora_parameters");
  return {parameters.size("rank"), static_cast<float>(parameters.number("scale"))};
}

void AdapterConfig::check_covers(const std::string& module, int layers) const {
  const Config parameters = config_.child("lora_parameters");
  const Json::Array keys = parameters.list("keys");
  if (is_peft() || std::ranges::count(keys, Json(module)) > 0) return;
  const auto ends_it = [&](const Json& key) {
    return key.is_string() && module.ends_with("." + key.as_string());
  };
  if (parameters.has("keys") && std::ranges::none_of(keys, ends_it))
    parameters.reject("keys", fmt::format("leaves out '{}', which the adapter has tensors for", module));
  const double last = config_.number("num_layers", 0);
  if (last > 0 && layer_of(module).value_or(layers) < layers - last) {
    config_.reject("num_layers",
                   fmt::format("is {}, which in a model of {} layers leaves out '{}'; check that the adapter "
                               "belongs to this model",
                               last, layers, module));
  }
}

}  // namespace treadle
