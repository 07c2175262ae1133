#include "engine/sampler.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "engine/diffusion/plan.h"

namespace treadle {
namespace {

// Far beyond any useful value, and small enough that an adjusted logit stays finite.
constexpr double kLargestSetting = 1e9;
// Below this a draw is the likeliest token anyway, and dividing by the temperature could overflow.
constexpr float kLowestTemperature = 1e-5F;

void check_range(std::string_view name, double value, double low, double high) {
  if (value >= low && value <= high) return;
  if (high == kLargestSetting && low == 0 && value < 0)
    fail("{} must not be negative, but is {:g}", name, value);
  fail("{} must be from {:g} to {:g}, but is {:g}", name, low, high, value);
}

}  // namespace

void check_sampling(const Sampling& sampling, int vocabulary) {
  check_range("temperature", sampling.temperature.value_or(0), 0, kLargestSetting);
  check_range("top_k", sampling.top_k.value_or(0), 0, kLargestSetting);
  check_range("top_p", sampling.top_p.value_or(1), 0, 1);
  check_range("min_p", sampling.min_p.value_or(0), 0, 1);
  check_range("min_tokens_to_keep", sampling.min_tokens_to_keep, 1, kLargestSetting);
  check_range("xtc_probability", sampling.xtc_probability, 0, 1);
  check_range("xtc_threshold", sampling.xtc_threshold, 0, 0.5);
  if (const float penalty = sampling.repetition_penalty.value_or(0); penalty != 0) {
    check_range("repetition_penalty", penalty, 1 / kLargestSetting, kLargestSetting);
  }
  check_range("presence_penalty", sampling.presence_penalty, -kLargestSetting, kLargestSetting);
  check_range("frequency_penalty", sampling.frequency_penalty, -kLargestSetting, kLargestSetting);
  check_range("repetition_context_size", sampling.repetition_context_size.value_or(0), 0, kLargestSetting);
  check_range("presence_context_size", sampling.presence_context_size.value_or(0), 0, kLargestSetting);
  check_range("frequency_context_size", sampling.frequency_context_size.value_or(0), 0, kLargestSetting);
  int banned = 0;
  for (const auto& [token, bias] : sampling.logit_bias) {
    if (token < 0 || token >= vocabulary)
      fail("logit_bias names token {}, but ids run from 0 to {}", token, vocabulary - 1);
    if (bias == -INFINITY) {
      ++banned;
    } else {
      check_range("logit_bias", bias, -kLargestSetting, kLargestSetting);
    }
  }
  if (banned == vocabulary) fail("logit_bias forbids every token");
  check_diffusion(sampling.diffusion);
}

Sampler::Sampler(const Sampling& settings, int prompt_length, std::span<const int32_t> xtc_exempt)
    : row_{.temperature = settings.temperature.value_or(0),
           .top_k = settings.top_k.value_or(0),
           .top_p = settings.top_p.value_or(1),
           .min_p = settings.min_p.value_or(0),
           .min_tokens_to_keep = settings.min_tokens_to_keep,
           .xtc_probability = settings.xtc_probability,
           .xtc_threshold = settings.xtc_threshold,
           .seed = settings.seed.value_or(0)},
      repetition_penalty_(settings.repetition_penalty.value_or(0)),
      presence_penalty_(settings.presence_penalty),
      frequency_penalty_(settings.frequency_penalty),
      prompt_length_(prompt_length) {
  if (row_.temperature < kLowestTemperature) row_.temperature = 0;
  if (repetition_penalty_ != 0 && repetition_penalty_ != 1)
    windows_.push_back({&Tally::repetition, settings.repetition_context_size});
  if (presence_penalty_ != 0) windows_.push_back({&Tally::presence, settings.presence_context_size});
  if (frequency_penalty_ != 0) windows_.push_back({&Tally::frequency, settings.frequency_context_size});
  for (const auto& [token, bias] : settings.logit_bias) tallies_[token].bias = bias;
  if (settings.xtc_probability > 0) {
    for (const int32_t token : xtc_exempt) tallies_[token].xtc_exempt = true;
  }
}

void Sampler::slide(Window& window, std::span<const int32_t> tokens) {
  const int end = static_cast<int>(tokens.size());
  int begin = prompt_length_;
  if (window.size) begin = *window.size == 0 ? 0 : std::max(0, end - *window.size);
  for (int i = std::max(window.end, begin); i < end; ++i) ++(tallies_[tokens[i]].*window.count);
  for (int i = window.begin; i < std::min(window.end, begin); ++i) {
    Tally& tally = tallies_[tokens[i]];
    --(tally.*window.count);
    if (tally == Tally{}) tallies_.erase(tokens[i]);
  }
  window.begin = begin;
  window.end = end;
}

SampleRow Sampler::row_after(std::span<const int32_t> tokens) {
  for (Window& window : windows_) slide(window, tokens);
  adjustments_.clear();
  for (const auto& [token, tally] : tallies_) {
    const float penalty = (tally.presence > 0 ? presence_penalty_ : 0) +
                          static_cast<float>(tally.frequency) * frequency_penalty_;
    adjustments_.push_back(
        {token, tally.bias, tally.repetition > 0 ? repetition_penalty_ : 1, penalty, tally.xtc_exempt});
  }
  SampleRow row = row_;
  row.position = static_cast<uint32_t>(tokens.size());
  row.adjustments = adjustments_;
  return row;
}

}  // namespace treadle
