#include "layers/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace treadle {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;
constexpr int kDefaultContext = 2048;

std::string_view type_key(const Config& scaling) {
  return scaling.spelling({"rope_type", "type"});
}

int stated_context(const Config& config) {
  return config.size(config.spelling({"max_position_embeddings", "max_sequence_length", "seq_length"}),
                     kDefaultContext);
}

int original_context(const Config& config, const Config& scaling) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  return scaling.size(kKey, config.size(kKey, stated_context(config)));
}

/// Slows a frequency by `factor` to the extent `share`, which is clamped to 0..1.
double slowed(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

void scale_as_llama3(std::vector<double>& frequencies, const Config& scaling, int original) {
  const double low = scaling.positive("low_freq_factor", 1);
  const double high = scaling.positive("high_freq_factor", 4);
  for (double& frequency : frequencies) {
    const double turns = frequency * original / kFullTurn;
    const double share = high > low ? (high - turns) / (high - low) : static_cast<double>(turns < low);
    frequency = slowed(frequency, scaling.positive("factor"), share);
  }
}

/// Returns the factor on queries and keys.
double scale_as_yarn(std::vector<double>& frequencies, const Config& config, const Config& scaling,
                     double theta) {
  const int original = original_context(config, scaling);
  const double factor = scaling.positive("factor", static_cast<double>(stated_context(config)) / original);
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original / (turns * kFullTurn)) / std::log(theta);
  };
  double low = pair_that_turns(scaling.positive("beta_fast", 32));
  double high = pair_that_turns(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double share = (static_cast<double>(pair) - low) / (high == low ? 1e-3 : high - low);
    frequencies[pair] = slowed(frequencies[pair], factor, share);
  }

  const auto gain = [&](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  const double above = scaling.number("mscale", 0);
  const double below = scaling.number("mscale_all_dim", 0);
  return scaling.positive("attention_factor", above != 0 && below != 0 ? gain(above) / gain(below) : gain(1));
}

}  // namespace

RopeTable RopeTable::of(const Config& config, int head_dim) {
  const Config scaling = config.child("rope_scaling");
  const double theta = scaling.positive("rope_theta", config.positive("rope_theta", 1e4));
  const double share = config.positive("partial_rotary_factor", 1);
  if (share > 1) config.reject("partial_rotary_factor", "must be at most 1");
  std::vector<double> frequencies(static_cast<int>(head_dim * share) / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] = std::pow(theta, -static_cast<double>(pair) / static_cast<double>(frequencies.size()));
  }

  double scale = 1;
  const std::string type =
      scaling.has("factor") ? scaling.text(type_key(scaling)) : scaling.text(type_key(scaling), "default");
  if (type == "linear") {
    for (double& frequency : frequencies) frequency /= scaling.positive("factor");
  } else if (type == "llama3") {
    scale_as_llama3(frequencies, scaling, original_context(config, scaling));
  } else if (type == "yarn") {
    scale = scale_as_yarn(frequencies, config, scaling, theta);
  } else if (type != "default") {
    scaling.reject(type_key(scaling),
                   fmt::format("is the unknown RoPE type '{}'; use default, linear, llama3 or yarn", type));
  }
  return {{frequencies.begin(), frequencies.end()},
          static_cast<float>(scale),
          config.flag("rope_traditional", false)};
}

Rope RopeTable::upload(const Weights& weights) const {
  return {weights.upload(frequencies), static_cast<int>(frequencies.size()) * 2, scale, interleaved};
}

int trained_context(const Config& config) {
  const Config scaling = config.child("rope_scaling");
  if (scaling.text(type_key(scaling), "") != "yarn") return stated_context(config);
  // Users turn YaRN on by adding the scaling alone, and leave the stated length as it was.
  const double stretched = scaling.positive("factor", 1) * original_context(config, scaling);
  return std::max(stated_context(config), static_cast<int>(std::min(stretched, 1e8)));
}

}  // namespace treadle
