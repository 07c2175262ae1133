#include "models/registry.h"

#include <fmt/core.h>

#include "models/encoders/towers.h"
#include "models/family.h"
#include "models/names.h"

namespace treadle {
namespace {

struct Entry {
  std::string_view model_type;
  std::string_view architecture;  ///< For old configs that have no model_type.
  const Family* family;
  std::string_view mlx_type = {};  ///< Set if mlx-lm knows the model by another type.
};

constexpr Entry kRegistry[] = {
    {"afmoe", "AfmoeForCausalLM", &kAfmoe},
    {"apertus", "ApertusForCausalLM", &kApertus},
    {"bailing_moe_linear", "BailingMoeLinearV2ForCausalLM", &kBailingMoeLinear},
    {"diffusion_gemma", "DiffusionGemmaForBlockDiffusion", &kDiffusionGemma},
    {"fish_omni", "FishOmniModel", &kFishOmni},
    {"gemma3", "Gemma3ForConditionalGeneration", &kGemma3},
    {"gemma3_text", "Gemma3ForCausalLM", &kGemma3},
    {"gemma4", "Gemma4ForConditionalGeneration", &kGemma4},
    {"gemma4_text", "Gemma4ForCausalLM", &kGemma4},
    {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", &kGemma4Unified},
    {"gemma4_unified_text", "Gemma4UnifiedForCausalLM", &kGemma4Unified, "gemma4_text"},
    {"glm4_moe", "Glm4MoeForCausalLM", &kGlm4Moe},
    {"gpt2", "GPT2LMHeadModel", &kGpt2},
    {"gpt_oss", "GptOssForCausalLM", &kGptOss},
    {"idefics3", "Idefics3ForConditionalGeneration", &kIdefics3},
    {"lfm2", "Lfm2ForCausalLM", &kLfm2},
    {"llada2_moe", "LLaDA2MoeModelLM", &kLlada2Moe},
    {"llama", "LlamaForCausalLM", &kLlama},
    {"ministral3", "Ministral3ForCausalLM", &kMinistral3},
    {"mistral", "MistralForCausalLM", &kMistral},
    {"mistral3", "Mistral3ForConditionalGeneration", &kMistral3},
    {"nemotron_labs_diffusion", "NemotronLabsDiffusionModel", &kNemotronLabsDiffusion},
    {"phi3", "Phi3ForCausalLM", &kPhi3},
    {"qwen2", "Qwen2ForCausalLM", &kQwen2},
    {"qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration", &kQwen25Vl},
    {"qwen3", "Qwen3ForCausalLM", &kQwen3},
    {"qwen3_5", "Qwen3_5ForConditionalGeneration", &kQwen35},
    {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", &kQwen35Moe},
    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", &kQwen35Moe, "qwen3_5_moe"},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", &kQwen35, "qwen3_5"},
    {"qwen3_moe", "Qwen3MoeForCausalLM", &kQwen3Moe},
    {"qwen3_next", "Qwen3NextForCausalLM", &kQwen3Next},
    {"qwen3_vl", "Qwen3VLForConditionalGeneration", &kQwen3Vl},
    {"qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", &kQwen3VlMoe},
    {"smollm3", "SmolLM3ForCausalLM", &kSmolLm3},
    {"smolvlm", "SmolVLMForConditionalGeneration", &kIdefics3},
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

Config completed(const Config& given) {
  const Entry& entry = find_entry(given);
  const Config config = entry.family->complete != nullptr ? entry.family->complete(given) : given;
  return entry.mlx_type.empty() ? config : config.with("model_type", entry.mlx_type);
}

}  // namespace

LoadedNetwork::LoadedNetwork(const Config& config, WeightStore& store, Backend& backend,
                             const CacheSettings& settings)
    : cache(backend, settings),
      network(
          find_entry(config).family->build(completed(config), Weights(store, backend, parameters), cache)) {
  const Towers* towers = find_entry(config).family->towers;
  if (towers != nullptr && ProcessorConfig::is_attached(config))
    towers->build(completed(config), ProcessorConfig::of(config),
                  Weights(store, backend, encoders.parameters), encoders);
}

std::string family_name(const Config& config) {
  return std::string(find_entry(config).model_type);
}

const QuantisationRules& quantisation_rules(const Config& config) {
  return find_entry(config).family->quantisation;
}

std::unique_ptr<Checkpoint> open_checkpoint(const std::string& folder) {
  auto checkpoint = std::make_unique<Checkpoint>(folder);
  checkpoint->set_config(completed(checkpoint->config()));
  const Family& family = *find_entry(checkpoint->config()).family;
  checkpoint->set_quantisation_rules(family.quantisation);
  if (family.towers != nullptr && has_towers(*checkpoint))
    checkpoint->set_config(ProcessorConfig::attach(checkpoint->config(), folder));
  family.adapt(*checkpoint);
  if (family.towers != nullptr && ProcessorConfig::is_attached(checkpoint->config()))
    family.towers->adapt(*checkpoint);
  return checkpoint;
}

}  // namespace treadle
