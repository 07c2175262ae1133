#include "checkpoint/generation_config.h"

#include <cmath>

#include "core/file.h"

namespace treadle {
namespace {

void add_end_tokens(const Config& config, std::vector<int32_t>& tokens) {
  for (const Json& id : config.list("eos_token_id")) {
    const double value = id.is_number() ? id.as_number() : NAN;
    if (value != std::floor(value)) config.reject("eos_token_id", "must be a token id or a list of them");
    if (value >= 0 && value <= INT32_MAX) tokens.push_back(static_cast<int32_t>(value));
  }
}

Config read_config(const std::string& path) {
  return {path_exists(path) ? read_json_file(path) : Json::object(), path};
}

}  // namespace

GenerationConfig GenerationConfig::read(const std::string& folder) {
  const Config model = read_config(folder + "/config.json");
  const Config config = read_config(folder + "/generation_config.json");
  GenerationConfig result;
  for (const Config& source : {model, model.child("text_config"), config})
    add_end_tokens(source, result.end_tokens);

  const auto share = [&](std::string_view key, double fallback) {
    const double value = config.number(key, fallback);
    if (value < 0 || value > 1) config.reject(key, "must be from 0 to 1");
    return static_cast<float>(value);
  };
  // A file that gives a temperature without `do_sample` still means it to be used.
  if (config.flag("do_sample", config.has("temperature"))) {
    result.temperature = static_cast<float>(config.number("temperature", 1));
    if (result.temperature < 0) config.reject("temperature", "must not be negative");
  }
  result.top_k = config.number("top_k", 0) < 0 ? 0 : config.count("top_k", 0);
  result.top_p = share("top_p", 1);
  result.min_p = share("min_p", 0);
  result.repetition_penalty = static_cast<float>(config.positive("repetition_penalty", 1));
  return result;
}

}  // namespace treadle
