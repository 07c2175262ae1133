#include "core/error.h"
#include "engine/media_model.h"

namespace treadle {
namespace {

class Items : public testing::Test {
 protected:
  std::unique_ptr<Backend> backend_ = open_backend("cpu", {.threads = 1});
  MediaModel model_{*backend_, media_golden_folder("qwen3_5")};
  Engine engine_{*backend_, model_.loaded, {.scheduler = {8, 32, 32}}};
  const EngineCounts& counts_ = engine_.counts();
  Script question_ = Script{}.text(70, 1).item(0).text(10, 2);
};

TEST_F(Items, AFollowUpIsNeitherDecodedNorEncodedNorReadTwice) {
  const Job first = model_.job(question_);
  complete(engine_, first);
  const auto second = complete(engine_, model_.job(Script{}.text(70, 1).item(0).text(20, 3)));
  EXPECT_GE(second->reused, first.media[0].end());
  EXPECT_EQ(model_.decoded, 1);
  EXPECT_EQ(counts_.encoded_items, 1);
  EXPECT_EQ(counts_.images, 2);
}

TEST_F(Items, TheTextBeforeAnotherImageIsReusedButNoneOfItsPlaceholders) {
  complete(engine_, model_.job(question_));
  EXPECT_EQ(complete(engine_, model_.job(Script{}.text(70, 1).item(1).text(10, 2)))->reused, 70);
}

TEST_F(Items, AnImageAfterOtherTextComesFromTheCacheOfItsTenantAlone) {
  complete(engine_, model_.job(question_));
  const Script moved = Script{}.text(9, 5).item(0).text(10, 2);
  const auto cached = complete(engine_, model_.job(moved));
  EXPECT_EQ(counts_.encoder_cache_hits, 1);
  EXPECT_EQ(counts_.encoded_items, 1);
  EXPECT_EQ(complete(engine_, model_.job(moved, {.max_tokens = 3, .cache_key = "other"}))->tokens,
            cached->tokens);
  EXPECT_EQ(counts_.encoded_items, 2);
  engine_.cache().clear();
  EXPECT_EQ(engine_.cache().usage().total, 0);
}

TEST_F(Items, RequestsAtOnceShareOneEncodingThatOutlivesTheFirst) {
  std::weak_ptr<Sequence> handle;
  submit(engine_, model_.job(Script{}.item(0).text(5, 1)), &handle);
  const auto second = submit(engine_, model_.job(Script{}.text(3, 2).item(0).text(5, 1)));
  while (counts_.encoder_cache_hits == 0) engine_.step();
  ASSERT_EQ(counts_.encoded_items, 0);
  engine_.cancel(handle);
  drain(engine_);
  EXPECT_EQ(second->end, JobEnd::length);
  EXPECT_EQ(counts_.encoded_items, 1);
  EXPECT_EQ(model_.decoded, 1);
}

TEST_F(Items, AStreamGetsATokenBetweenAnyTwoPieces) {
  const auto stream = submit(engine_, {.prompt = {50}, .max_tokens = 1000});
  Job job = model_.job(Script{}.item(0));
  job.media[0].input = std::make_shared<EncoderInput>(job.media[0].prepare());
  submit(engine_, job);
  size_t steps = 0;
  for (; counts_.encoded_items == 0; ++steps) engine_.step();
  EXPECT_GT(steps, 3);
  EXPECT_EQ(stream->tokens.size(), steps);
}

TEST_F(Items, CancellingFreesWhatWasBeingEncoded) {
  std::weak_ptr<Sequence> handle;
  submit(engine_, model_.job(Script{}.item(0)), &handle);
  while (engine_.cache().usage().active == 0) engine_.step();
  engine_.cancel(handle);
  EXPECT_EQ(engine_.cache().usage().total, 0);
  EXPECT_EQ(complete(engine_, model_.job(question_))->end, JobEnd::length);
}

TEST_F(Items, AFailureNamesTheItemAndEndsOnlyItsJob) {
  Job doomed = model_.job(question_);
  doomed.media[0].prepare = []() -> EncoderInput { fail("it is damaged"); };
  const auto failed = submit(engine_, doomed);
  EXPECT_EQ(complete(engine_, model_.job(Script{}.item(1)))->end, JobEnd::length);
  EXPECT_EQ(failed->error, "image0.png: it is damaged");
}

TEST_F(Items, OneThatCannotFitTheMemoryFailsAlone) {
  complete(engine_, model_.job(Script{}.text(40, 3).item(2)));
  leave_room(engine_, model_.item_bytes(*backend_) / 2);
  const auto large = submit(engine_, model_.job(Script{}.item(0)));
  EXPECT_EQ(complete(engine_, {.prompt = {50}, .max_tokens = 3})->end, JobEnd::length);
  EXPECT_TRUE(large->error.starts_with("image0.png: encoding it takes")) << large->error;
}

TEST_F(Items, TextWaitsForTheMemoryThatItsOwnImageIsEncodedIn) {
  Job job = model_.job(Script{}.text(20, 1).item(0), {.max_tokens = 3, .use_cache = false});
  job.media[0].input = std::make_shared<EncoderInput>(job.media[0].prepare());
  const auto roomy = complete(engine_, job);
  leave_room(engine_, model_.item_bytes(*backend_));
  const auto tight = complete(engine_, job);
  EXPECT_EQ(tight->error, "");
  EXPECT_EQ(tight->tokens, roomy->tokens);
}

TEST_F(Items, NothingStaysWithACacheLimitOfZero) {
  engine_.cache().set_limits({.cached = 0});
  EXPECT_EQ(complete(engine_, model_.job(question_))->end, JobEnd::length);
  EXPECT_EQ(engine_.cache().usage().total, 0);
}

}  // namespace
}  // namespace treadle
