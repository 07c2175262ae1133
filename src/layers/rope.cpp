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

/// Returns the factor on queries and keys. The list of factors follows from the context size and never from
/// a position, so that keys stay valid in the cache and no row depends on another.
double scale_as_longrope(std::vector<double>& frequencies, const Config& config, const Config& scaling) {
  const int original = original_context(config, scaling);
  const std::string_view key = context_in_use(config) > original ? "long_factor" : "short_factor";
  const Json::Array factors = scaling.list(key);
  const auto is_factor = [](const Json& one) { return one.is_number() && one.as_number() > 0; };
  if (factors.size() != frequencies.size() || !std::ranges::all_of(factors, is_factor))
    scaling.reject(key, fmt::format("must be a list of {} numbers above zero", frequencies.size()));
  for (size_t pair = 0; pair < frequencies.size(); ++pair) frequencies[pair] /= factors[pair].as_number();

  const double stretch = scaling.positive("factor", static_cast<double>(stated_context(config)) / original);
  const double gain = stretch <= 1 ? 1 : std::sqrt(1 + std::log(stretch) / std::log(std::max(original, 2)));
  return scaling.positive("attention_factor", gain);
}

/// M-RoPE shares the pairs out to time, row and column: in three runs, or in turns.
std::vector<uint8_t> axes_of(const Config& parameters, int pairs) {
  const Json::Array sections = parameters.list("mrope_section");
  if (sections.empty()) return {};
  if (sections.size() != kPositionAxes || !std::ranges::all_of(sections, &Json::is_integer))
    parameters.reject("mrope_section", "must be a list of three whole numbers");
  const bool in_turns = parameters.flag("mrope_interleaved", false);
  std::vector<uint8_t> axes(pairs);
  for (int pair = 0; pair < pairs; ++pair) {
    if (in_turns) {
      const int axis = pair % kPositionAxes;
      axes[pair] = pair / kPositionAxes < sections[axis].as_integer() ? axis : 0;
    } else if (pair >= sections[0].as_integer()) {
      axes[pair] = pair - sections[0].as_integer() < sections[1].as_integer() ? 1 : 2;
    }
  }
  return axes;
}

}  // namespace

RopeTable RopeTable::of(const Config& config, int head_dim) {
  RopeTable table = of(config, config.child("rope_scaling"), head_dim);
  table.axes = axes_of(config.child("rope_parameters"), static_cast<int>(table.frequencies.size()));
  return table;
}

RopeTable RopeTable::axial(int head_dim, double theta) {
  RopeTable table;
  const int pairs = head_dim / 4;
  for (const uint8_t axis : {1, 2}) {
    for (int pair = 0; pair < pairs; ++pair)
      table.frequencies.push_back(static_cast<float>(std::pow(theta, -pair / static_cast<double>(pairs))));
    table.axes.insert(table.axes.end(), pairs, axis);
  }
  return table;
}

RopeTable RopeTable::of(const Config& config, const Config& parameters, int head_dim) {
  const std::string_view key = type_key(parameters);
  const std::string type = parameters.has("factor") ? parameters.text(key) : parameters.text(key, "default");
  const double theta = parameters.positive("rope_theta", config.positive("rope_theta", 1e4));
  const Config& partial = parameters.has("partial_rotary_factor") ? parameters : config;
  const double share = partial.positive("partial_rotary_factor", 1);
  if (share > 1) partial.reject("partial_rotary_factor", "must be at most 1");
  const int turning = static_cast<int>(head_dim * share) / 2;
  // The proportional kind pairs and spaces the dimensions as if all turned, and then stops the slow ones.
  std::vector<double> frequencies(type == "proportional" ? head_dim / 2 : turning);
  for (int pair = 0; pair < turning; ++pair)
    frequencies[pair] = std::pow(theta, -pair / static_cast<double>(frequencies.size()));

  double scale = 1;
  if (type == "linear") {
    for (double& frequency : frequencies) frequency /= parameters.positive("factor");
  } else if (type == "proportional") {
    for (double& frequency : frequencies) frequency /= parameters.positive("factor", 1);
  } else if (type == "llama3") {
    scale_as_llama3(frequencies, parameters, original_context(config, parameters));
  } else if (type == "yarn") {
    scale = scale_as_yarn(frequencies, config, parameters, theta);
  } else if (type == "longrope") {
    scale = scale_as_longrope(frequencies, config, parameters);
  } else if (type != "default") {
    parameters.reject(key,
                      fmt::format("is the unknown RoPE type '{}'; use default, linear, llama3, longrope, "
                                  "proportional or yarn",
                                  type));
  }
  return {{frequencies.begin(), frequencies.end()},
          static_cast<float>(scale),
          config.flag("rope_traditional", false)};
}

Rope RopeTable::upload(const Weights& weights) const {
  return {weights.upload(frequencies), static_cast<int>(frequencies.size()) * 2, scale, interleaved,
          axes.empty() ? nullptr : weights.upload_axes(axes)};
}

int trained_context(const Config& config) {
  const Config scaling = config.child("rope_scaling");
  if (scaling.text(type_key(scaling), "") != "yarn") return stated_context(config);
  // Users turn YaRN on by adding the scaling alone, and leave the stated length as it was.
  const double stretched = scaling.positive("factor", 1) * original_context(config, scaling);
  return std::max(stated_context(config), static_cast<int>(std::min(stretched, 1e8)));
}

int context_in_use(const Config& config) {
  return config.size("treadle_context_size", trained_context(config));
}

}  // namespace treadle
