#include "engine/sampler.h"

#include <cmath>

#include "support/support.h"

namespace treadle {
namespace {

using Effects = std::map<int32_t, std::pair<float, float>>;

/// Each adjusted token's repetition factor and penalty, after a prompt of 1, 2, 2 and the given reply.
Effects effects(const Sampling& settings, const std::vector<int32_t>& reply) {
  std::vector<int32_t> tokens = {1, 2, 2};
  Sampler sampler(settings, 3, {});
  for (const int32_t token : reply) {
    sampler.row_after(tokens);
    tokens.push_back(token);
  }
  Effects result;
  for (const LogitAdjustment& change : sampler.row_after(tokens).adjustments)
    result[change.token] = {change.repetition, change.penalty};
  return result;
}

TEST(Sampler, PenaltiesCoverTheReplyUnlessASizeIsGiven) {
  EXPECT_EQ(effects({.repetition_penalty = 2}, {}), Effects{});
  EXPECT_EQ(effects({.repetition_penalty = 2, .presence_penalty = 10, .frequency_penalty = 1}, {5, 2, 5}),
            (Effects{{2, {2, 11}}, {5, {2, 12}}}));
  EXPECT_EQ(effects({.frequency_penalty = 1, .frequency_context_size = 2}, {5}),
            (Effects{{2, {1, 1}}, {5, {1, 1}}}));
  EXPECT_EQ(effects({.frequency_penalty = 1, .frequency_context_size = 2}, {5, 6, 6}),
            (Effects{{6, {1, 2}}}));
  EXPECT_EQ(effects({.frequency_penalty = 1, .frequency_context_size = 0}, {2}),
            (Effects{{1, {1, 1}}, {2, {1, 3}}}));
  EXPECT_EQ(effects({.repetition_penalty = 2, .presence_penalty = 1, .repetition_context_size = 1}, {5, 6}),
            (Effects{{5, {1, 1}}, {6, {2, 1}}}));
  EXPECT_EQ(effects({.repetition_penalty = 0}, {5}), Effects{});
}

TEST(Sampler, SettingsOutOfRangeAreNamed) {
  const auto rejects = [](const Sampling& sampling, std::string_view name) {
    return fails_with([&] { check_sampling(sampling, 10); }, {name});
  };
  EXPECT_TRUE(rejects({.temperature = -1}, "temperature"));
  EXPECT_TRUE(rejects({.temperature = NAN}, "temperature"));
  EXPECT_TRUE(rejects({.top_p = 1.5F}, "top_p"));
  EXPECT_TRUE(rejects({.xtc_threshold = 0.6F}, "xtc_threshold"));
  EXPECT_TRUE(rejects({.logit_bias = {{10, 1.0F}}}, "logit_bias"));
  EXPECT_TRUE(rejects({.logit_bias = {{1, INFINITY}}}, "logit_bias"));
  EXPECT_TRUE(rejects({.repetition_penalty = -1}, "repetition_penalty"));
  EXPECT_TRUE(rejects({.presence_context_size = -1}, "presence_context_size"));
}

}  // namespace
}  // namespace treadle
