#include "models/names.h"

#include <algorithm>

#include "checkpoint/module_name.h"
#include "checkpoint/processor_config.h"
#include "models/decoder.h"

namespace treadle {
namespace {

constexpr std::string_view kWrappers[] = {"language_model.", "model.", "text_model."};
constexpr std::string_view kQwenTower = "visual.";

/// From what follows the name of fused experts' bare parameter to the member of a module.
constexpr std::pair<std::string_view, std::string_view> kExpertMembers[] = {
    {"", ".weight"}, {"_blocks", ".weight"}, {"_scales", ".scales"}, {"_bias", ".bias"}};

std::string_view unwrapped(std::string_view name) {
  for (const std::string_view wrapper : kWrappers) {
    if (name.starts_with(wrapper)) return unwrapped(name.substr(wrapper.size()));
  }
  return name;
}

/// MLX's name for a tensor of a tower; empty for any other.
std::string tower_name(std::string_view stored) {
  const std::string_view name = unwrapped(stored);
  if (name.starts_with(kQwenTower)) return "vision_tower." + std::string(name.substr(kQwenTower.size()));
  return std::string(is_tower(name) ? name : "");
}

std::string with_expert_modules(std::string name) {
  for (const std::string parameter : {".experts.gate_up_proj", ".experts.down_proj"}) {
    for (const auto& [suffix, member] : kExpertMembers) {
      if (name.ends_with(parameter + std::string(suffix)))
        return name.replace(name.size() - suffix.size(), suffix.size(), member);
    }
  }
  return name;
}

}  // namespace

void adapt_llama_names(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const bool tied = config.flag("tie_word_embeddings", false);
  const int layers = layer_count(config);
  const int predictors = config.count(config.spelling({"num_nextn_predict_layers", "num_mtp_layers"}), 0);
  checkpoint.rename([&](const std::string& stored) -> std::string {
    if (std::string tower = tower_name(stored); !tower.empty())
      return ProcessorConfig::is_attached(config) && !tower.ends_with(".position_ids") ? tower : "";
    const std::string name(unwrapped(stored));
    if (name.starts_with("lm_head.")) return tied ? "" : name;
    const int layer = layer_of(name).value_or(0);
    const bool dropped = name.starts_with("mtp.") || (layer >= layers && layer < layers + predictors) ||
                         name.ends_with("rotary_emb.inv_freq");
    return dropped ? "" : "model." + with_expert_modules(name);
  });
}

bool has_towers(const Checkpoint& checkpoint) {
  return (checkpoint.config().has("vision_config") || checkpoint.config().has("audio_config")) &&
         std::ranges::any_of(checkpoint.tensors(), [](const auto& one) {
           return is_tower(one.first) || !tower_name(one.first).empty();
         });
}

void adapt_wrapped_names(Checkpoint& checkpoint) {
  adapt_llama_names(checkpoint);
  if (checkpoint.config().has("text_config")) checkpoint.set_mlx_prefix("language_model.");
}

bool adapt_convolutions(Checkpoint& checkpoint, std::string_view ending) {
  bool any = false;
  for (const auto& [name, stored] : checkpoint.tensors()) {
    if (!name.ends_with(ending) || stored.shape.size() != 3 || stored.shape[2] == 1) continue;
    StoredTensor reshaped = stored;
    std::swap(reshaped.shape[1], reshaped.shape[2]);
    // With one input for each channel, the numbers are in the same order either way.
    if (reshaped.shape[2] == 1) checkpoint.define(name, reshaped);
    any = true;
  }
  return any;
}

}  // namespace treadle
