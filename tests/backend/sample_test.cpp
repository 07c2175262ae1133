#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "backend/reference/ops.h"
#include "core/philox.h"
#include "support/devices.h"

namespace treadle {
namespace {

std::vector<float> logits_for(const std::vector<double>& probabilities) {
  std::vector<float> logits;
  logits.reserve(probabilities.size());
  for (const double probability : probabilities) logits.push_back(static_cast<float>(std::log(probability)));
  return logits;
}

void expect_probabilities(const SampleRow& row, std::vector<double> weights) {
  const std::vector<double> actual =
      reference::token_probabilities(logits_for({0.1, 0.4, 0.05, 0.3, 0.15}), row);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t token = 0; token < weights.size(); ++token)
    EXPECT_NEAR(actual[token], weights[token] / total, 1e-6) << token;
}

TEST(SamplingRules, FiltersActInOrderAfterTemperature) {
  expect_probabilities({}, {0, 1, 0, 0, 0});
  expect_probabilities({.temperature = 0.5F}, {100, 1600, 25, 900, 225});
  expect_probabilities({.temperature = 1, .top_k = 3}, {0, 40, 0, 30, 15});
  expect_probabilities({.temperature = 1, .top_p = 0.75F}, {0, 40, 0, 30, 15});
  expect_probabilities({.temperature = 0.5F, .top_p = 0.75F}, {0, 16, 0, 9, 0});
  expect_probabilities({.temperature = 1, .top_k = 3, .top_p = 0.75F}, {0, 40, 0, 30, 0});
  expect_probabilities({.temperature = 1, .top_p = 0}, {0, 1, 0, 0, 0});
  expect_probabilities({.temperature = 1, .min_p = 0.3F}, {0, 40, 0, 30, 15});
  expect_probabilities({.temperature = 1, .min_p = 0.9F, .min_tokens_to_keep = 2}, {0, 40, 0, 30, 0});
  expect_probabilities({.temperature = 1, .xtc_probability = 1, .xtc_threshold = 0.12F}, {10, 0, 5, 0, 15});
  expect_probabilities({.temperature = 1, .xtc_probability = 1, .xtc_threshold = 0.35F}, {10, 40, 5, 30, 15});
  const LogitAdjustment exempt[] = {{.token = 3, .xtc_exempt = true}};
  expect_probabilities(
      {.temperature = 1, .xtc_probability = 1, .xtc_threshold = 0.12F, .adjustments = exempt},
      {10, 0, 5, 30, 15});
}

TEST(SamplingRules, RepetitionDividesPositiveLogitsAndMultipliesNegativeOnes) {
  const LogitAdjustment changes[] = {{.token = 0, .repetition = 2},
                                     {.token = 1, .repetition = 2},
                                     {.token = 2, .bias = 3, .repetition = 2, .penalty = 1}};
  const auto actual = reference::token_probabilities(std::vector<float>{2, -1, -1, 0},
                                                     {.temperature = 1, .adjustments = changes});
  EXPECT_NEAR(std::log(actual[0] / actual[3]), 1, 1e-6);
  EXPECT_NEAR(std::log(actual[1] / actual[3]), -2, 1e-6);
  EXPECT_NEAR(std::log(actual[2] / actual[3]), 0, 1e-6);
}

class Sampler : public testing::TestWithParam<TestDevice> {
 protected:
  /// Every row sees the same logits.
  std::vector<Sample> run(const std::vector<float>& logits, const std::vector<SampleRow>& rows) {
    DeviceData data(*backend_);
    std::vector<float> all;
    for (size_t row = 0; row < rows.size(); ++row) all.insert(all.end(), logits.begin(), logits.end());
    std::vector<int32_t> tokens(rows.size(), -1);
    const SampleOp op{data.tensor(all, static_cast<int>(logits.size()), DType::f32), rows, data.put(tokens)};
    backend_->sample(op);
    const std::span<const Sample> samples = backend_->samples();
    backend_->download(tokens.data(), op.tokens, tokens.size() * sizeof(int32_t));
    EXPECT_EQ(samples.size(), rows.size());
    for (size_t row = 0; row < rows.size(); ++row) EXPECT_EQ(tokens[row], samples[row].chosen.token);
    return {samples.begin(), samples.end()};
  }

  /// Each draw must land in its token's part of the reference's cumulative distribution.
  void expect_draws_match(const std::vector<float>& logits, SampleRow settings, int draws) {
    std::vector<SampleRow> rows(draws, settings);
    for (int draw = 0; draw < draws; ++draw) {
      rows[draw].seed = 0x123456789ULL * (draw % 3);
      rows[draw].position = draw;
    }
    const std::vector<Sample> samples = run(logits, rows);
    std::vector<double> probabilities;
    for (int draw = 0; draw < draws; ++draw) {
      if (draw == 0 || settings.xtc_probability > 0)
        probabilities = reference::token_probabilities(logits, rows[draw]);
      const int token = samples[draw].chosen.token;
      ASSERT_GT(probabilities.at(token), 0) << "a filter should have removed token " << token;
      const double below = std::accumulate(probabilities.begin(), probabilities.begin() + token, 0.0);
      const double target = philox_uniform(rows[draw].seed, draw, kTokenStream);
      EXPECT_GE(target, below - 1e-4);
      EXPECT_LE(target, below + probabilities[token] + 1e-4);
    }
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
};

TEST_P(Sampler, GreedyTakesTheLowestOfEquals) {
  for (const int size : {1, 17, 321, 151'936}) {
    std::vector<float> logits = random_values(size, 1, 1, -20);
    logits[size - 1] = -3;
    EXPECT_EQ(run(logits, {{}})[0].chosen.token, size - 1);
    logits[size / 3] = -3;
    const std::vector<Sample> samples = run(logits, {{}, {.top_logprobs = 0}, {}});
    for (const Sample& sample : samples) EXPECT_EQ(sample.chosen.token, size / 3);
  }
}

TEST_P(Sampler, DrawsFollowTheReference) {
  const LogitAdjustment changes[] = {{.token = 0, .bias = 9, .xtc_exempt = true},
                                     {.token = 5, .bias = -INFINITY},
                                     {.token = 9, .bias = 14, .repetition = 1.5F, .penalty = 0.5F},
                                     {.token = 16, .bias = -4, .repetition = 2}};
  const SampleRow settings[] = {
      {.temperature = 1},
      {.temperature = 0.01F},
      {.temperature = 1e-30F},
      {.temperature = 50},
      {.temperature = 0.7F, .top_k = 1},
      {.temperature = 2, .top_k = 40},
      {.temperature = 2, .top_k = 3000},
      {.temperature = 1, .top_p = 0.9F},
      {.temperature = 3, .top_p = 0.5F},
      {.temperature = 3, .top_p = 0.9F, .adjustments = changes},
      {.temperature = 1, .top_p = 0},
      {.temperature = 1, .min_p = 0.05F},
      {.temperature = 1, .min_p = 1, .min_tokens_to_keep = 6},
      {.temperature = 1.5F, .top_k = 200, .top_p = 0.8F, .min_p = 0.02F, .adjustments = changes},
      {.temperature = 1,
       .top_k = 12,
       .xtc_probability = 0.6F,
       .xtc_threshold = 0.06F,
       .adjustments = changes},
      {.temperature = 1, .xtc_probability = 1, .xtc_threshold = 0.01F},
      {.adjustments = changes}};
  for (const int size : {17, 1000, 50'257}) {
    // Rounded to bfloat16, these have many ties; the second set has almost none.
    std::vector<float> logits = random_values(size, size, 3);
    for (int pass = 0; pass < 2; ++pass) {
      for (const SampleRow& row : settings) {
        SCOPED_TRACE(testing::Message()
                     << size << " logits, pass " << pass << ", setting " << &row - settings);
        expect_draws_match(logits, row, size > 1000 ? 4 : 24);
      }
      for (int token = 0; token < size; ++token)
        logits[token] += static_cast<float>(philox_uniform(3, token, 0)) / 8;
    }
  }
}

TEST_P(Sampler, AMaskForbidsTokensButLeavesLogprobsRaw) {
  const LogitAdjustment changes[] = {{.token = 1, .bias = 50}, {.token = 9, .bias = -INFINITY}};
  for (const int size : {17, 50'257}) {
    const std::vector<float> logits = random_values(size, 5, 3);
    for (const int spacing : {3, 100'000}) {
      std::vector<uint32_t> allowed((size + 31) / 32);
      for (int token = 9; token < size; token += spacing) allowed[token / 32] |= 1U << (token % 32);
      for (SampleRow row : {SampleRow{}, {.temperature = 1}, {.temperature = 1, .top_k = 5, .top_p = 0.9F}}) {
        row.adjustments = changes;
        row.top_logprobs = 1;
        row.allowed = allowed;
        expect_draws_match(logits, row, 4);
        const Sample sample = run(logits, {{}, row})[1];
        EXPECT_EQ(sample.top[0].token, reference::sample(logits, row).top[0].token);
        EXPECT_NEAR(sample.chosen.logprob, reference::sample(logits, row).chosen.logprob, 1e-4);
      }
    }
  }
}

TEST_P(Sampler, SaysWhetherAGuessWasRight) {
  DeviceData data(*backend_);
  const int32_t* guesses = data.put(std::vector<int32_t>{1, 2});
  const std::vector<Sample> samples =
      run({0, 30, 1}, {{.guess = guesses}, {.guess = guesses + 1}, {}, {.temperature = 1, .guess = guesses}});
  for (const int row : {0, 1, 2, 3}) EXPECT_EQ(samples[row].guessed, row % 3 == 0) << row;
  EXPECT_FALSE(run({0, 30, 1}, {{}})[0].guessed);
}

TEST_P(Sampler, MapsTokensAndLeavesSkippedRowsAlone) {
  DeviceData data(*backend_);
  const std::vector<float> logits = {0, 5, 1, 7, 2, 3, 1, 2, 9};
  const LogitAdjustment changes[] = {{.token = 1, .bias = 100}};
  const SampleRow rows[] = {{}, {.temperature = 1, .adjustments = changes, .skipped = true}, {}};
  std::vector<int32_t> tokens(3, -1);
  const SampleOp op{data.tensor(logits, 3, DType::f32), rows, data.put(tokens),
                    data.put(std::vector<int32_t>{10, 20, 30})};
  backend_->sample(op);
  const std::span<const Sample> samples = backend_->samples();
  EXPECT_EQ(samples[0].chosen.token, 1);
  EXPECT_EQ(samples[2].chosen.token, 2);
  backend_->download(tokens.data(), op.tokens, tokens.size() * sizeof(int32_t));
  EXPECT_EQ(tokens, (std::vector<int32_t>{20, -1, 30}));
  EXPECT_EQ(data.read(op.logits.slice_rows(1, 1)), (std::vector<float>{7, 2, 3}));
}

TEST_P(Sampler, AllLogitsEqual) {
  expect_draws_match(std::vector<float>(20'000, 2), {.temperature = 1, .top_k = 5, .top_p = 0.5F}, 8);
}

TEST_P(Sampler, LogprobsAreOfTheRawLogits) {
  const LogitAdjustment changes[] = {{.token = 7, .bias = 100}};
  for (const int size : {21, 151'936}) {
    std::vector<float> logits = random_values(size, 2, 4);
    logits[3] = -INFINITY;
    const std::vector<SampleRow> rows = {
        {.temperature = 0.5F, .top_k = 3, .adjustments = changes, .top_logprobs = 20},
        {.forced_token = 11, .top_logprobs = 0},
        {.top_logprobs = 1}};
    const std::vector<Sample> samples = run(logits, rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      const Sample expected = reference::sample(logits, rows[row]);
      EXPECT_FALSE(samples[row].broken);
      EXPECT_EQ(samples[row].chosen.token, expected.chosen.token);
      EXPECT_NEAR(samples[row].chosen.logprob, expected.chosen.logprob, 1e-4);
      for (int i = 0; i < rows[row].top_logprobs; ++i) {
        EXPECT_EQ(samples[row].top[i].token, expected.top[i].token);
        EXPECT_NEAR(samples[row].top[i].logprob, expected.top[i].logprob, 1e-4);
      }
    }
  }
}

TEST_P(Sampler, ReportsLogitsThatAreNotNumbers) {
  for (const float bad : {NAN, INFINITY}) {
    for (const int count : {1, 1000}) {
      std::vector<float> logits = random_values(1000, 3);
      std::fill_n(logits.end() - count, count, bad);
      for (const SampleRow& row :
           {SampleRow{}, SampleRow{.temperature = 1, .top_p = 0.9F, .top_logprobs = 5}}) {
        const Sample sample = run(logits, {row})[0];
        EXPECT_TRUE(sample.broken);
        EXPECT_TRUE(sample.chosen.token >= 0 && sample.chosen.token < 1000);
      }
    }
  }
}

TEST_P(Sampler, ARowsBitsDependOnNothingElse) {
  const std::vector<float> logits = random_values(60'000, 4, 2);
  for (const SampleRow& row : {SampleRow{.top_logprobs = 0},
                               SampleRow{.temperature = 1, .top_p = 0.95F, .seed = 9, .top_logprobs = 0}}) {
    const Sample alone = run(logits, {row})[0];
    const Sample among = run(logits, {{}, {.temperature = 2, .top_k = 5}, row, {.top_logprobs = 20}})[2];
    EXPECT_EQ(alone.chosen.token, among.chosen.token);
    EXPECT_EQ(alone.chosen.logprob, among.chosen.logprob);
  }
}

/// Three rows, of which the last two get a mask and penalties from two tokens on the device.
class LateRows {
 public:
  LateRows(Backend& backend, int vocabulary)
      : backend_(backend),
        data_(backend),
        mask_((vocabulary + 31) / 32),
        logits_(random_values(3 * vocabulary, 5, 2)) {}

  std::vector<int32_t> draw(bool late, FunctionRef<void()> also) {
    std::vector<SampleRow> rows(3, {.temperature = 0.7F, .seed = 3, .late = late});
    const LogitAdjustment favourite{.token = 40, .bias = 100};
    rows[0] = {.adjustments = {&favourite, 1}};
    std::vector<LogitAdjustment> changes;
    const auto complete = [&](std::span<const std::byte> bytes) {
      also();
      const auto* tokens = reinterpret_cast<const int32_t*>(bytes.data());
      mask_[tokens[0] / 32] = 1U << tokens[0] % 32;
      rows[1].allowed = mask_;
      for (int i = 1; i <= LateSettings::kMoreAdjustments; ++i)
        changes.push_back({.token = tokens[1] + i, .penalty = i == 5 ? -100.0F : 1});
      rows[2].adjustments = changes;
    };
    const SampleOp op{data_.tensor(logits_, static_cast<int>(logits_.size() / 3), DType::f32), rows};
    const auto awaited = backend_.read_back(data_.put(std::vector<int32_t>{77, 200}), 2 * sizeof(int32_t));
    if (!late) {
      complete(awaited->bytes());
      backend_.sample(op);
    }
    std::vector<int32_t> tokens;
    for (const Sample& sample : late ? backend_.sample_late(op, {*awaited, complete}) : backend_.samples())
      tokens.push_back(sample.chosen.token);
    return tokens;
  }

 private:
  Backend& backend_;
  DeviceData data_;
  std::vector<uint32_t> mask_;
  std::vector<float> logits_;
};

TEST_P(Sampler, LateSettingsCountAsIfTheyHadBeenKnown) {
  for (const int vocabulary : {321, 151'936, 321}) {
    for (const bool late : {true, false})
      EXPECT_EQ(LateRows(*backend_, vocabulary).draw(late, [] {}), (std::vector<int32_t>{40, 77, 205}));
  }
}

TEST_P(Sampler, TheDrawsWaitForSlowLateSettings) {
  const auto dawdle = [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  EXPECT_EQ(LateRows(*backend_, 321).draw(true, dawdle), (std::vector<int32_t>{40, 77, 205}));
}

TEST_P(Sampler, AFailureOfLateSettingsReachesTheCaller) {
  EXPECT_THROW(LateRows(*backend_, 321).draw(true, [] { throw std::bad_alloc(); }), std::bad_alloc);
  EXPECT_EQ(LateRows(*backend_, 321).draw(true, [] {}), (std::vector<int32_t>{40, 77, 205}));
}

TREADLE_ON_EVERY_DEVICE(Sampler);

}  // namespace
}  // namespace treadle
