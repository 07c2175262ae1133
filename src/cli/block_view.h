#pragma once

#include "treadle/model.h"

namespace treadle {

/// Shows a diffusion model's block as it resolves, on the terminal's lines below the reply so far. The cursor
/// stays at the end of the reply.
class BlockView {
 public:
  explicit BlockView(const Model& model) : model_(model) {}

  static bool is_possible();
  void show(std::span<const int32_t> block);
  /// Must come before anything else is printed.
  void erase();

 private:
  const Model& model_;
  bool on_screen_ = false;
};

}  // namespace treadle
