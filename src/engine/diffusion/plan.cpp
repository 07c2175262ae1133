#include "engine/diffusion/plan.h"

#include <algorithm>
#include <type_traits>

#include "core/diffusion_tunables.h"
#include "core/error.h"

namespace treadle {
namespace {

using Kind = DiffusionProfile::Kind;
using Method = DenoisingPlan::Method;

std::vector<std::string> modes_of(const DiffusionProfile* profile) {
  if (profile == nullptr) return {"ar"};
  if (profile->kind != Kind::anchored) return {"diffusion"};
  return {"ar", "diffusion", "linear_speculative"};
}

std::string mode_of(const Diffusion& settings, const DiffusionProfile* profile) {
  const std::string usual = profile != nullptr ? profile->defaults.generation_mode.value_or("") : "ar";
  const std::string name = settings.generation_mode.value_or(usual);
  std::string known;
  for (const std::string& mode : modes_of(profile)) {
    if (mode == full_mode_name(name)) return mode;
    known += (known.empty() ? "" : " or ") + mode;
  }
  fail("generation_mode must be {} for this model, not '{}'", known, name);
}

/// The defaults with the settings laid over them. Each of those must have a default.
Diffusion overlaid(Diffusion defaults, const Diffusion& settings, std::string_view otherwise) {
  defaults.generation_mode.emplace();
  for_each_tunable([&](const Tunable& tunable, auto member) {
    if (!(settings.*member)) return;
    if (!(defaults.*member)) fail("{} {}", tunable.name, otherwise);
    defaults.*member = settings.*member;
  });
  return defaults;
}

void check_length(std::string_view name, std::optional<int> length, int longest) {
  if (length > longest) fail("{} must be from 1 to {} here, but is {}", name, longest, length.value_or(0));
}

void plan_canvas(DenoisingPlan& plan, const Diffusion& given, const Diffusion& all,
                 const DiffusionProfile& profile) {
  const std::optional<int> most = given.diffusion_max_canvas_length;
  check_length("diffusion_max_canvas_length", most, profile.longest_block);
  if (most && given.block_length && most != given.block_length)
    fail("diffusion_max_canvas_length and block_length mean the same; give only one");
  plan.block_length = most.value_or(plan.block_length);
  check_length("diffusion_min_canvas_length", given.diffusion_min_canvas_length, plan.block_length);
  const bool full = all.diffusion_full_canvas == true;
  if (full && plan.block_length < profile.longest_block)
    fail("diffusion_full_canvas asks for canvases of {} tokens, not {}", profile.longest_block,
         plan.block_length);
  plan.shortest_block =
      full ? plan.block_length : std::min(all.diffusion_min_canvas_length.value_or(1), plan.block_length);

  // A threshold means something to only one of the samplers, and so chooses it.
  const std::string sampler =
      given.diffusion_sampler.value_or(given.threshold ? "confidence-threshold" : "entropy-bound");
  if (sampler == "entropy-bound") {
    plan.selection = {.test = Selection::Test::entropy, .bound = profile.entropy_bound};
  } else if (sampler != "confidence-threshold") {
    fail("diffusion_sampler must be entropy-bound or confidence-threshold for this model, not '{}'", sampler);
  }
}

void plan_aligned(DenoisingPlan& plan, const Diffusion& all) {
  plan.last_bound = std::min(plan.selection.bound, all.min_threshold.value_or(1));
  plan.selection.least = all.num_to_transfer.value_or(1);
  if (const float bound = all.editing_threshold.value_or(1); bound < 1) {
    plan.selection.editing_bound = bound;
    plan.post_steps = all.max_post_steps.value_or(0);
  }
}

void plan_anchored(DenoisingPlan& plan, const Diffusion& all, const DiffusionProfile& profile) {
  Selection& selection = plan.selection;
  const std::string sampler = all.diffusion_sampler.value_or("");
  if (sampler == "fixed") {
    selection.most = std::min(selection.most, all.num_to_transfer.value_or(1));
  } else if (sampler == "confidence_threshold_ref") {
    selection.lenient_bound = std::exchange(selection.bound, Selection::kNever);
    selection.leniency = 1;
  } else if (sampler == "confidence_threshold_bound") {
    selection.lenient_bound = all.min_threshold.value_or(1);
    selection.leniency = profile.leniency;
  } else if (sampler == "cumulative_error") {
    selection.test = Selection::Test::joint_confidence;
  } else if (sampler != "native") {
    fail(
        "diffusion_sampler must be native, fixed, confidence_threshold_ref, confidence_threshold_bound or "
        "cumulative_error for this model, not '{}'",
        sampler);
  }
}

}  // namespace

void check_diffusion(const Diffusion& settings) {
  for_each_tunable([&]<typename T>(const Tunable& tunable, std::optional<T> Diffusion::*member) {
    if constexpr (std::is_arithmetic_v<T>) {
      const double value = (settings.*member).value_or(static_cast<T>(tunable.least));
      if (value >= tunable.least && value <= tunable.most) return;
      fail("{} must be from {:g} to {:g}, but is {:g}", tunable.name, tunable.least, tunable.most, value);
    }
  });
}

std::optional<DenoisingPlan> plan_denoising(const Diffusion& settings, const Network& network) {
  const DiffusionProfile* profile = diffusion_profile(network);
  const std::string mode = mode_of(settings, profile);
  if (profile == nullptr || mode == "ar") {
    overlaid({}, settings,
             profile == nullptr ? "is only for diffusion models" : "has no use while generation_mode is ar");
    return std::nullopt;
  }
  const bool speculates = mode == "linear_speculative";
  const Diffusion all = speculates ? overlaid({.block_length = profile->defaults.block_length}, settings,
                                              "has no use while generation_mode is linear_speculative")
                                   : overlaid(profile->defaults, settings,
                                              "is not a setting of this family of diffusion models");
  check_length("block_length", all.block_length, profile->longest_block);
  DenoisingPlan plan{.block_length = all.block_length.value_or(1),
                     .steps = all.max_denoising_steps.value_or(1),
                     .selection = {.bound = all.threshold.value_or(1),
                                   .most = all.max_transfer_per_step.value_or(kMaxBlockLength)},
                     .stability_steps = all.stability_steps.value_or(0)};
  if (speculates) {
    plan.method = Method::self_speculation;
  } else if (profile->kind == Kind::anchored) {
    plan.method = Method::anchored;
    plan_anchored(plan, all, *profile);
  } else if (profile->kind == Kind::canvas) {
    plan.method = Method::canvas;
    plan_canvas(plan, settings, all, *profile);
  } else {
    plan_aligned(plan, all);
  }
  return plan;
}

std::vector<std::string> idle_settings(const Diffusion& settings, const DenoisingPlan& plan,
                                       const DiffusionProfile& profile) {
  std::vector<std::string> remarks;
  const auto remark_on = [&](const auto& setting, std::string_view name, std::string_view when) {
    if (setting) remarks.push_back(fmt::format("{} has no effect {}", name, when));
  };
  if (plan.method == Method::canvas) {
    if (plan.selection.test == Selection::Test::entropy)
      remark_on(settings.threshold, "threshold", "unless diffusion_sampler is confidence-threshold");
    if (settings.diffusion_full_canvas == true)
      remark_on(settings.diffusion_min_canvas_length, "diffusion_min_canvas_length",
                "with diffusion_full_canvas");
  } else if (plan.method == Method::aligned) {
    if (settings.min_threshold > plan.selection.bound)
      remark_on(settings.min_threshold, "min_threshold", "above threshold");
    if (plan.selection.editing_bound == Selection::kNever) {
      remark_on(settings.max_post_steps, "max_post_steps", "without an editing_threshold below 1");
      remark_on(settings.stability_steps, "stability_steps", "without an editing_threshold below 1");
    }
  } else if (plan.method == Method::anchored) {
    const auto& sampler =
        settings.diffusion_sampler ? settings.diffusion_sampler : profile.defaults.diffusion_sampler;
    if (sampler != "fixed")
      remark_on(settings.num_to_transfer, "num_to_transfer", "unless diffusion_sampler is fixed");
    if (sampler != "confidence_threshold_bound")
      remark_on(settings.min_threshold, "min_threshold",
                "unless diffusion_sampler is confidence_threshold_bound");
  }
  return remarks;
}

std::vector<std::string> generation_modes(const Network& network) {
  const DiffusionProfile* profile = diffusion_profile(network);
  std::vector<std::string> modes = modes_of(profile);
  std::iter_swap(modes.begin(), std::ranges::find(modes, mode_of({}, profile)));
  return modes;
}

}  // namespace treadle
