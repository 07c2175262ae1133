// How denoised jobs go through the engine.

#include <cmath>

#include "engine/recorder.h"

namespace treadle {
namespace {

constexpr int kBlock = 16;

class Denoised : public testing::TestWithParam<const char*> {
 protected:
  /// Every block takes several steps.
  static Job job_for(std::vector<int32_t> prompt, int max_tokens) {
    return {
        .prompt = std::move(prompt),
        .max_tokens = max_tokens,
        .sampling = {.seed = 1,
                     .diffusion = {.generation_mode = "diffusion", .block_length = kBlock, .threshold = 1}}};
  }

  std::unique_ptr<Backend> backend_ = open_backend("cpu", {.threads = 1});
  TestModel model_{*backend_, std::string("tests/diffusion/") + GetParam()};
  Engine engine_{*backend_, model_.loaded, {}};
};

TEST_P(Denoised, JobsAtDifferentStepsShareAForwardPass) {
  const auto first = submit(engine_, job_for(random_tokens(20, 1), 100));
  while (first->blocks.size() < 2) engine_.step();
  const auto second = submit(engine_, job_for(random_tokens(35, 2), 100));
  while (second->blocks.empty()) engine_.step();
  const size_t before = first->blocks.size();
  const uint64_t passes = engine_.counts().steps;
  engine_.step();
  EXPECT_EQ(engine_.counts().steps, passes + 1);
  EXPECT_EQ(first->blocks.size(), before + 1);
  EXPECT_EQ(second->blocks.size(), 2);
  engine_.cancel_all();
}

TEST_P(Denoised, TokensComeBlockByBlockUntilMaxTokensCutsOne) {
  const auto recorder = submit(engine_, job_for(random_tokens(2 * kBlock, 1), 2 * kBlock + 5));
  std::set<size_t> counts;
  while (!engine_.idle()) {
    engine_.step();
    // A block's first token may be drawn before it, causally.
    counts.insert(recorder->tokens.size() - (recorder->tokens.size() % kBlock == 1 ? 1 : 0));
  }
  EXPECT_EQ(counts, (std::set<size_t>{0, kBlock, 2 * kBlock, 2 * kBlock + 5}));
  EXPECT_EQ(recorder->end, JobEnd::length);
}

TEST_P(Denoised, FinishedBlocksAreFoundInThePrefixCache) {
  std::vector<int32_t> history = random_tokens(kBlock, 1);
  const auto reply = complete(engine_, job_for(history, 10 * kBlock));
  for (const auto& [token, logprob] : reply->tokens) history.push_back(token);
  const Job next = job_for(joined(history, random_tokens(9, 2)), kBlock);
  const auto cached = complete(engine_, next);
  EXPECT_EQ(cached->reused, 10 * kBlock);  // The last block was never run again.
  Job cold = next;
  cold.use_cache = false;
  EXPECT_EQ(cached->tokens, complete(engine_, cold)->tokens);
}

TEST_P(Denoised, CancellationNeedsNoFurtherStep) {
  std::weak_ptr<Sequence> handle;
  const auto recorder = submit(engine_, job_for(random_tokens(20, 1), 100), &handle);
  while (recorder->blocks.empty()) engine_.step();
  engine_.cancel(handle);
  EXPECT_EQ(recorder->end, JobEnd::cancelled);
  EXPECT_TRUE(engine_.idle());
  EXPECT_EQ(engine_.cache().usage().active, 0);
}

TEST_P(Denoised, LogitsThatAreNotNumbersFailOnlyTheirJob) {
  const Job sound = job_for(random_tokens(20, 1), 20);
  const auto alone = complete(engine_, sound);
  Job spoilt = job_for(random_tokens(20, 2), 20);
  spoilt.wants_logits = true;
  const auto failed = submit(engine_, spoilt);
  failed->edit_logits = [&](std::span<float> row) { row[3] = failed->blocks.empty() ? row[3] : NAN; };
  EXPECT_EQ(complete(engine_, sound)->tokens, alone->tokens);
  EXPECT_EQ(failed->end, JobEnd::failed);
  EXPECT_NE(failed->error.find("not finite"), std::string::npos) << failed->error;
}

INSTANTIATE_TEST_SUITE_P(Golden, Denoised,
                         testing::Values("diffusion_gemma", "llada2_moe", "nemotron_labs_diffusion"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace treadle
