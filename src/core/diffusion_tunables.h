#pragma once

#include <string_view>

#include "treadle/diffusion.h"

// One table of the settings in Diffusion, from which their flags, request fields and checks are made.

namespace treadle {

constexpr int kMaxBlockLength = 1024;

/// mlx-vlm has short names for two values of generation_mode.
inline std::string_view full_mode_name(std::string_view name) {
  if (name == "dlm") return "diffusion";
  return name == "linear_spec" ? "linear_speculative" : name;
}

struct Tunable {
  std::string_view name;  ///< As a field; its flag has hyphens.
  std::string_view help;
  double least = 0;  ///< Of a number.
  double most = 1;
};

/// Calls `visit(tunable, member)` for each member of Diffusion.
template <typename Visit>
void for_each_tunable(Visit visit) {
  constexpr double kMostSteps = 100'000;
  visit(Tunable{"generation_mode", "diffusion; for Nemotron also ar or linear_speculative"},
        &Diffusion::generation_mode);
  visit(Tunable{"diffusion_sampler", "The rule that picks the positions to fill"},
        &Diffusion::diffusion_sampler);
  visit(Tunable{"block_length", "Tokens that are resolved together", 1, kMaxBlockLength},
        &Diffusion::block_length);
  visit(Tunable{"max_denoising_steps", "The most steps for each block", 1, kMostSteps},
        &Diffusion::max_denoising_steps);
  visit(Tunable{"threshold", "The confidence that fills a position"}, &Diffusion::threshold);
  visit(Tunable{"min_threshold", "How far the threshold may fall"}, &Diffusion::min_threshold);
  visit(Tunable{"editing_threshold", "The confidence that replaces a token; 1 is off"},
        &Diffusion::editing_threshold);
  visit(Tunable{"num_to_transfer", "Positions filled in a step: LLaDA2's least, or the sampler fixed's most",
                1, kMaxBlockLength},
        &Diffusion::num_to_transfer);
  visit(Tunable{"max_transfer_per_step", "The most positions filled in a step", 1, kMaxBlockLength},
        &Diffusion::max_transfer_per_step);
  visit(Tunable{"max_post_steps", "The most steps of editing once a block is full", 0, kMostSteps},
        &Diffusion::max_post_steps);
  visit(Tunable{"stability_steps", "Steps without a change that finish a block", 0, kMostSteps},
        &Diffusion::stability_steps);
  visit(Tunable{"diffusion_min_canvas_length", "The shortest canvas, however few tokens are left", 1,
                kMaxBlockLength},
        &Diffusion::diffusion_min_canvas_length);
  visit(Tunable{"diffusion_max_canvas_length", "The longest canvas; the same as the block length", 1,
                kMaxBlockLength},
        &Diffusion::diffusion_max_canvas_length);
  visit(Tunable{"diffusion_full_canvas", "Never shorten the canvas"}, &Diffusion::diffusion_full_canvas);
}

}  // namespace treadle
