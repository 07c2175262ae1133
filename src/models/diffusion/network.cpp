#include "models/diffusion/network.h"

#include <algorithm>

#include "backend/denoising_ops.h"

namespace treadle {
namespace {

// Scratch is set aside for the logits of the longest block that a request may ask for.
constexpr int kLongestMaskedBlock = 256;

}  // namespace

DiffusionProfile DiffusionProfile::of_masked(Kind kind, const Config& config, const Diffusion& defaults) {
  DiffusionProfile profile{
      .kind = kind,
      .defaults = defaults,
      .mask_token = config.size_within("mask_token_id", 0, config.size("vocab_size") - 1)};
  const auto read_count = [&](std::optional<int>& setting, std::string_view key, int least, int most) {
    if (setting && config.has(key)) setting = config.size_within(key, least, most);
  };
  const auto read_share = [&](std::optional<float>& setting, std::string_view key) {
    if (!setting || !config.has(key)) return;
    if (config.number(key) < 0 || config.number(key) > 1) config.reject(key, "must be from 0 to 1");
    setting = config.number(key);
  };
  Diffusion& own = profile.defaults;
  own.block_length = 32;
  own.max_denoising_steps = config.size("default_diffusion_steps", 32);
  own.num_to_transfer = config.size("default_diffusion_num_to_transfer", 1);
  own.max_transfer_per_step = config.size("default_diffusion_max_transfer_per_step", kMaxBlockLength);
  read_count(own.block_length, "default_block_length", 1, kMaxBlockLength);
  read_share(own.threshold, "default_diffusion_threshold");
  read_share(own.min_threshold, "default_diffusion_min_threshold");
  read_share(own.editing_threshold, "default_diffusion_editing_threshold");
  read_count(own.max_post_steps, "default_diffusion_max_post_steps", 0, INT32_MAX);
  read_count(own.stability_steps, "default_diffusion_stability_steps", 0, INT32_MAX);
  profile.longest_block = std::max(kLongestMaskedBlock, own.block_length.value_or(0));
  return profile;
}

const DiffusionProfile* diffusion_profile(const Network& network) {
  const auto* diffusion = dynamic_cast<const DiffusionNetwork*>(&network);
  return diffusion != nullptr ? &diffusion->profile() : nullptr;
}

}  // namespace treadle
