#pragma once

#include <charconv>
#include <optional>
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

}  // namespace treadle
