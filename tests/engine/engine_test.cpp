#include <cmath>

#include "core/error.h"
#include "engine/recorder.h"

namespace treadle {
namespace {

class EngineTest : public testing::Test {
 protected:
  Engine& start(const char* golden, const EngineSettings& settings = {}) {
    engine_.reset();
    model_.emplace(*backend_, golden_folder(golden));
    return engine_.emplace(*backend_, model_->loaded, settings);
  }

  /// Lets pages take as much as one sequence of this length does.
  void leave_room_for(int tokens) {
    const size_t room = model_->loaded.cache.bytes_for(tokens, 512);
    engine_->cache().set_limits({.total = kFixed + room, .fixed = kFixed});
  }

  static constexpr size_t kFixed = size_t{1} << 30;
  std::unique_ptr<Backend> backend_ = open_backend("cpu", {.threads = 1});
  std::optional<TestModel> model_;
  std::optional<Engine> engine_;
};

TEST_F(EngineTest, ReusesPromptsAndRepliesToTheToken) {
  Engine& engine = start("llama");
  std::vector<int32_t> prompt = random_tokens(100, 1);
  const auto first = complete(engine, {.prompt = prompt, .max_tokens = 50});
  EXPECT_EQ(first->reused, 0);
  EXPECT_EQ(complete(engine, {.prompt = prompt, .max_tokens = 1})->reused, 99);
  EXPECT_EQ(complete(engine, {.prompt = joined(random_tokens(70, 1), random_tokens(9, 2)), .max_tokens = 1})
                ->reused,
            70);
  EXPECT_EQ(complete(engine, {.prompt = prompt, .max_tokens = 1, .cache_key = "tenant"})->reused, 0);
  EXPECT_EQ(complete(engine, {.prompt = prompt, .max_tokens = 1, .use_cache = false})->reused, 0);
  for (const auto& [token, logprob] : first->tokens) prompt.push_back(token);
  EXPECT_EQ(complete(engine, {.prompt = joined(prompt, {1, 2}), .max_tokens = 1})->reused, 149);
  engine.cache().clear();
  EXPECT_EQ(engine.cache().usage().total, 0);
}

TEST_F(EngineTest, SlidingWindowsResumeAtResumePointsAndBranchPoints) {
  Engine& engine = start("mistral");
  const std::vector<int32_t> system = random_tokens(200, 1);
  complete(engine,
           {.prompt = joined(system, random_tokens(200, 2)), .max_tokens = 1, .resume_points = {200}});
  EXPECT_EQ(complete(engine, {.prompt = joined(system, random_tokens(50, 3)), .max_tokens = 1})->reused, 200);
  EXPECT_EQ(complete(engine, {.prompt = joined(system, random_tokens(200, 2)), .max_tokens = 1})->reused,
            399);
  const auto branch = [&](int seed) {
    return complete(engine,
                    {.prompt = joined(random_tokens(100, 1), random_tokens(300, seed)), .max_tokens = 1});
  };
  EXPECT_EQ(branch(4)->reused, 0);
  EXPECT_EQ(branch(5)->reused, 100);
}

TEST_F(EngineTest, ASlidingLayersMemoryIsBoundedByItsWindow) {
  Engine& engine = start("mistral", {.scheduler = {.step_rows = 16}});
  submit(engine, {.prompt = random_tokens(600, 1), .max_tokens = 200});
  while (!engine.idle()) {
    engine.step();
    ASSERT_LE(engine.cache().usage().active, 2 * model_->loaded.cache.groups()[0].page_bytes);
  }
}

TEST_F(EngineTest, TwinsReadTheirSharedPrefixOnce) {
  Engine& engine = start("llama", {.scheduler = {.step_rows = 64}});
  for (int twin = 0; twin < 4; ++twin) submit(engine, {.prompt = random_tokens(300, 1), .max_tokens = 2});
  drain(engine);
  EXPECT_LT(engine.counts().prompt_tokens, 300 + 3 * kPageTokens);
}

TEST_F(EngineTest, ALongPromptHoldsUpNeitherStreamsNorShortPrompts) {
  Engine& engine = start("llama", {.scheduler = {.step_rows = 32, .shared_step_rows = 32}});
  const auto stream = submit(engine, {.prompt = {1}, .max_tokens = 1000});
  const auto long_one = submit(engine, {.prompt = random_tokens(600, 1), .max_tokens = 1});
  engine.step();
  for (int step = 2; !long_one->end; ++step) {
    ASSERT_LT(step, 50) << "a flood of short prompts starves the long one";
    const auto short_one = submit(engine, {.prompt = random_tokens(14, step), .max_tokens = 1});
    const uint64_t before = engine.counts().prompt_tokens;
    engine.step();
    EXPECT_EQ(stream->tokens.size(), step);
    EXPECT_EQ(short_one->tokens.size(), 1);
    EXPECT_LE(engine.counts().prompt_tokens - before, 32);
  }
}

TEST_F(EngineTest, CancellingKeepsTheFinishedPrefill) {
  Engine& engine = start("mistral", {.scheduler = {.sequences = 1, .step_rows = 50}});
  std::weak_ptr<Sequence> running;
  std::weak_ptr<Sequence> queued;
  const auto first = submit(engine, {.prompt = random_tokens(400, 1), .max_tokens = 5}, &running);
  const auto second = submit(engine, {.prompt = random_tokens(10, 2), .max_tokens = 5}, &queued);
  for (int step = 0; step < 3; ++step) engine.step();
  engine.cancel(queued);
  engine.cancel(running);
  engine.cancel(running);
  EXPECT_EQ(first->end, JobEnd::cancelled);
  EXPECT_EQ(second->end, JobEnd::cancelled);
  EXPECT_TRUE(engine.idle());
  EXPECT_EQ(complete(engine, {.prompt = random_tokens(400, 1), .max_tokens = 5})->reused, 150);
}

TEST_F(EngineTest, EvictsTheLeastRecentlyUsedFirst) {
  Engine& engine = start("llama");
  leave_room_for(6 * kPageTokens);
  const auto ask = [&](int seed) {
    return complete(engine, {.prompt = random_tokens(129, seed), .max_tokens = 1})->reused;
  };
  const auto fill = [&](int seed) { complete(engine, {.prompt = random_tokens(128, seed)}); };
  fill(1);
  fill(2);
  EXPECT_EQ(ask(1), 128);
  fill(3);
  fill(4);
  EXPECT_EQ(ask(1), 128);
  EXPECT_EQ(ask(2), 0);
}

TEST_F(EngineTest, TheCacheLimitBoundsWhatIsKept) {
  for (const size_t pages : {0, 2}) {
    Engine& engine = start("llama");
    const size_t limit = pages * model_->loaded.cache.groups()[0].page_bytes;
    engine.cache().set_limits({.cached = limit});
    complete(engine, {.prompt = random_tokens(300, 1), .max_tokens = 3});
    EXPECT_EQ(engine.cache().usage().total, limit);
    EXPECT_EQ(complete(engine, {.prompt = random_tokens(300, 1), .max_tokens = 3})->reused,
              pages * kPageTokens);
  }
}

TEST_F(EngineTest, ASequenceThatJustFitsRunsAgainFromTheCache) {
  Engine& engine = start("llama");
  leave_room_for(128);
  for (const int length : {100, 100, 30, 127}) {
    EXPECT_EQ(complete(engine, {.prompt = random_tokens(length, 1), .max_tokens = 128 - length})->end,
              JobEnd::length);
  }
}

TEST_F(EngineTest, ASequenceThatOutgrowsTheMemoryFailsAlone) {
  Engine& engine = start("llama");
  leave_room_for(128);
  const auto big = submit(engine, {.prompt = random_tokens(100, 1), .max_tokens = 100});
  const auto small = complete(engine, {.prompt = random_tokens(10, 2), .max_tokens = 10});
  EXPECT_EQ(big->end, JobEnd::failed);
  EXPECT_NE(big->error.find("out of memory"), std::string::npos);
  EXPECT_EQ(small->end, JobEnd::length);
}

TEST_F(EngineTest, ABadListenerOrBadLogitsFailOneJobOnly) {
  Engine& engine = start("llama", {.run_ahead = true});
  const Job job{.prompt = random_tokens(20, 1), .max_tokens = 10};
  const auto solo = complete(engine, job);
  const auto throwing = submit(engine, {.prompt = {1}, .max_tokens = 5, .wants_logits = true});
  throwing->edit_logits = [](std::span<float>) { throw std::logic_error("no good"); };
  const auto poisoned = submit(engine, {.prompt = {2}, .max_tokens = 5, .wants_logits = true});
  poisoned->edit_logits = [](std::span<float> logits) { logits[3] = NAN; };
  EXPECT_EQ(complete(engine, job)->tokens, solo->tokens);
  EXPECT_EQ(throwing->error, "no good");
  EXPECT_NE(poisoned->error.find("not finite"), std::string::npos);
}

/// Fails every step that holds a row at a given position.
class Saboteur : public Network {
 public:
  Saboteur(std::unique_ptr<Network> network, int position)
      : network_(std::move(network)), position_(position) {}
  NetworkShape shape() const override { return network_->shape(); }
  const Vocabulary& vocabulary() const override { return network_->vocabulary(); }
  void forward(Step& step, const Tensor& hidden) const override {
    network_->forward(step, hidden);
    const std::span positions(step.batch(0).positions, step.rows());
    if (std::ranges::find(positions, position_) != positions.end())
      fail(ErrorKind::internal, "the step broke");
  }
  void logits(Step& step, const Tensor& hidden, const int32_t* rows, const Tensor& output) const override {
    network_->logits(step, hidden, rows, output);
  }

 private:
  std::unique_ptr<Network> network_;
  int position_;
};

TEST_F(EngineTest, AStepThatFailsEndsOnlyTheJobThatCausedIt) {
  for (const bool run_ahead : {false, true}) {
    TestModel model(*backend_, golden_folder("llama"));
    model.loaded.network = std::make_unique<Saboteur>(std::move(model.loaded.network), 90);
    Engine engine(*backend_, model.loaded, {.run_ahead = run_ahead});
    const Job innocent{.prompt = random_tokens(20, 1), .max_tokens = 30, .sampling = {.temperature = 1}};
    const auto solo = complete(engine, innocent);
    const auto before = submit(engine, innocent);
    const auto guilty = submit(engine, {.prompt = random_tokens(80, 2), .max_tokens = 30});
    const auto after = complete(engine, innocent);
    EXPECT_EQ(guilty->error, "the step broke");
    EXPECT_EQ(before->tokens, solo->tokens);
    EXPECT_EQ(after->tokens, solo->tokens);
  }
}

}  // namespace
}  // namespace treadle
