#pragma once

#include <vector>

#include "backend/denoising_ops.h"
#include "models/diffusion/network.h"

namespace treadle {

/// A request's settings over its checkpoint's, checked and ready for use.
struct DenoisingPlan {
  enum class Method : uint8_t { canvas, aligned, anchored, self_speculation };

  Method method = Method::aligned;
  int block_length = 0;
  int shortest_block = 0;  ///< Of a canvas.
  int steps = 0;
  Selection selection;   ///< In the first step.
  float last_bound = 0;  ///< What an aligned block's bound has fallen to in the last.
  int post_steps = 0;
  int stability_steps = 0;
};

/// Throws an error that names the first setting that is out of range for every model.
void check_diffusion(const Diffusion& settings);

/// Empty if the tokens are to be drawn one by one. Throws an error that names a setting which cannot be
/// honoured.
std::optional<DenoisingPlan> plan_denoising(const Diffusion& settings, const Network& network);

/// A remark on each of the settings that the family has, but that the others leave without effect.
std::vector<std::string> idle_settings(const Diffusion& settings, const DenoisingPlan& plan,
                                       const DiffusionProfile& profile);

/// The default comes first. Throws if the checkpoint's own settings are wrong.
std::vector<std::string> generation_modes(const Network& network);

}  // namespace treadle
