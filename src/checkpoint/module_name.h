#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace treadle {

/// The first part of a dotted name that is a number: 3 for "model.layers.3.mlp".
inline std::optional<int> layer_of(std::string_view module) {
  for (size_t dot = module.find('.'); dot != std::string_view::npos; dot = module.find('.', dot + 1)) {
    int layer = 0;
    if (std::from_chars(module.data() + dot + 1, module.data() + module.size(), layer).ec == std::errc())
      return layer;
  }
  return std::nullopt;
}

/// Whether MLX's name of a tensor lies in an encoder of images or sounds, or in what joins one to the
/// language model.
inline bool is_tower(std::string_view name) {
  constexpr std::string_view kEncoder = "model.encoder.";  // Where DiffusionGemma has its tower.
  if (name.starts_with(kEncoder)) name.remove_prefix(kEncoder.size());
  for (const std::string_view part :
       {"audio_tower.", "connector.", "embed_audio.", "embed_vision.", "multi_modal_projector.",
        "vision_embedder.", "vision_model.", "vision_tower."}) {
    if (name.starts_with(part)) return true;
  }
  return false;
}

/// The module that holds, in Hugging Face's layout, the experts of a stack with the given MLX name.
inline std::string experts_home(const std::string& module) {
  const std::string stack = module.substr(0, module.rfind('.'));
  const std::string parent = stack.substr(0, stack.rfind('.'));
  return parent.ends_with(".experts") ? parent : parent + ".experts";
}

}  // namespace treadle
