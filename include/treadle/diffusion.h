#pragma once

#include <optional>
#include <string>

namespace treadle {

/// How a diffusion model resolves its blocks; docs/diffusion.md explains each setting. One left empty takes
/// the checkpoint's default, and one that the model's family does not have is an error.
struct Diffusion {
  std::optional<std::string> generation_mode;  ///< "diffusion", "ar" or "linear_speculative".
  std::optional<std::string> diffusion_sampler;
  std::optional<int> block_length;
  std::optional<int> max_denoising_steps;  ///< For each block.
  std::optional<float> threshold;
  std::optional<float> min_threshold;
  std::optional<float> editing_threshold;
  std::optional<int> num_to_transfer;
  std::optional<int> max_transfer_per_step;
  std::optional<int> max_post_steps;
  std::optional<int> stability_steps;
  std::optional<int> diffusion_min_canvas_length;
  std::optional<int> diffusion_max_canvas_length;
  std::optional<bool> diffusion_full_canvas;

  bool operator==(const Diffusion&) const = default;
};

}  // namespace treadle
