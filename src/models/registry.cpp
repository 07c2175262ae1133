#include "models/registry.h"

#include <fmt/core.h>

#include "models/family.h"

namespace treadle {
namespace {

struct Entry {
  std::string_view model_type;
  std::string_view architecture;  ///< For old configs that have no model_type.
  const Family* family;
};

constexpr Entry kRegistry[] = {
    {"gpt2", "GPT2LMHeadModel", &kGpt2},          {"llama", "LlamaForCausalLM", &kLlama},
    {"mistral", "MistralForCausalLM", &kMistral}, {"qwen2", "Qwen2ForCausalLM", &kQwen2},
    {"qwen3", "Qwen3ForCausalLM", &kQwen3},
};

const Entry& find_entry(const Config& config) {
  const Json::Array architectures = config.list("architectures");
  const bool by_architecture =
      !config.has("model_type") && !architectures.empty() && architectures[0].is_string();
  const std::string name = by_architecture ? architectures[0].as_string() : config.text("model_type");
  std::string known;
  for (const Entry& entry : kRegistry) {
    if (name == (by_architecture ? entry.architecture : entry.model_type)) return entry;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", entry.model_type);
  }
  config.reject(
      by_architecture ? "architectures" : "model_type",
      fmt::format("is the unknown architecture '{}'; use a model of one of these types: {}", name, known));
}

}  // namespace

LoadedNetwork::LoadedNetwork(const Config& config, WeightStore& store, Backend& backend,
                             const CacheSettings& settings)
    : cache(backend, settings),
      network(find_entry(config).family->build(config, Weights(store, backend, parameters), cache)) {}

std::string family_name(const Config& config) {
  return std::string(find_entry(config).model_type);
}

std::unique_ptr<Checkpoint> open_checkpoint(const std::string& folder) {
  auto checkpoint = std::make_unique<Checkpoint>(folder);
  const Family& family = *find_entry(checkpoint->config()).family;
  checkpoint->set_quantisation_rules(family.quantisation);
  family.adapt(*checkpoint);
  return checkpoint;
}

}  // namespace treadle
