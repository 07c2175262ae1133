#include "models/names.h"

#include <algorithm>

#include "checkpoint/module_name.h"
#include "models/decoder.h"

namespace treadle {
namespace {

constexpr std::string_view kWrappers[] = {"language_model.", "model."};
constexpr std::string_view kOtherParts[] = {
    "audio_tower.",           "embed_audio.",     "embed_vision.", "mtp.",
    "multi_modal_projector.", "vision_embedder.", "vision_tower.", "visual."};

/// From what follows the name of fused experts' bare parameter to the member of a module.
constexpr std::pair<std::string_view, std::string_view> kExpertMembers[] = {
    {"", ".weight"}, {"_blocks", ".weight"}, {"_scales", ".scales"}, {"_bias", ".bias"}};

std::string_view unwrapped(std::string_view name) {
  for (const std::string_view wrapper : kWrappers) {
    if (name.starts_with(wrapper)) return unwrapped(name.substr(wrapper.size()));
  }
  return name;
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
    const std::string name(unwrapped(stored));
    if (name.starts_with("lm_head.")) return tied ? "" : name;
    const int layer = layer_of(name).value_or(0);
    const bool dropped =
        std::ranges::any_of(kOtherParts, [&](std::string_view part) { return name.starts_with(part); }) ||
        (layer >= layers && layer < layers + predictors) || name.ends_with("rotary_emb.inv_freq");
    return dropped ? "" : "model." + with_expert_modules(name);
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
