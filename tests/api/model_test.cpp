#include "treadle/model.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "support/support.h"

namespace treadle {
namespace {

std::vector<int32_t> ids_of(const Reply& reply) {
  std::vector<int32_t> ids;
  ids.reserve(reply.tokens.size());
  for (const Token& token : reply.tokens) ids.push_back(token.id);
  return ids;
}

class Api : public testing::Test {
 protected:
  /// A request whose reply is exactly `script`.
  static Request scripted(const std::vector<int32_t>& script) {
    const auto force = [script](std::span<const int32_t> tokens, std::span<float> logits) {
      logits[script.at(tokens.size() - 1)] = 1e4F;
    };
    return {
        .prompt = std::vector<int32_t>{1}, .max_tokens = static_cast<int>(script.size()), .on_logits = force};
  }

  Reply say(const std::string& text, std::vector<std::string> stop = {}, bool then_end = false) {
    std::vector<int32_t> script = model_.tokenize(text, false);
    if (then_end) script.push_back(model_.info().end_tokens[0]);
    Request request = scripted(script);
    request.stop = std::move(stop);
    return model_.generate(request);
  }

  Model model_ = Model::load("tests/goldens/qwen3", {.device = "cpu", .context_size = 200});
};

TEST_F(Api, StopStringsCutAtAnyOffsetAndHeldTextIsReleased) {
  const Reply stopped = say("the ENDing", {"zzz", "END"});
  EXPECT_EQ(stopped.text, "the ");
  EXPECT_EQ(stopped.stop_string, "END");
  EXPECT_EQ(stopped.finish, Finish::stop);
  EXPECT_EQ(say("a##", {"##x"}).text, "a##");
  const Reply ended = say("a##", {"##x"}, true);
  EXPECT_EQ(ended.text, "a##");
  EXPECT_EQ(ended.finish, Finish::stop);
}

TEST_F(Api, CharactersSplitAcrossTokensArriveWhole) {
  std::vector<int32_t> crab = model_.tokenize("🦀", false);
  ASSERT_EQ(crab.size(), 4);
  std::vector<std::string> pieces;
  model_.generate(scripted(crab), [&](const Event& event) {
    if (!event.text.empty()) pieces.push_back(event.text);
    return true;
  });
  EXPECT_EQ(pieces, std::vector<std::string>{"🦀"});
  crab.pop_back();
  EXPECT_EQ(model_.generate(scripted(crab)).text, "\uFFFD");
}

TEST_F(Api, NoLimitMeansTheRoomThatIsLeft) {
  for (const int max_tokens : {-1, 5000}) {
    const Reply reply = model_.generate(
        {.prompt = std::vector<int32_t>(190, 5), .max_tokens = max_tokens, .ignore_eos = true});
    EXPECT_EQ(reply.usage.generated_tokens, 10);
    EXPECT_EQ(reply.finish, Finish::length);
  }
  EXPECT_TRUE(fails_with([&] { model_.generate({.prompt = std::vector<int32_t>(201, 5)}); },
                         {"prompt is too long", "201", "200"}));
}

TEST_F(Api, ABatchIsQueuedWholeOrNotAtAll) {
  const Request good{.prompt = "hello", .max_tokens = 2};
  const auto rejects = [&](const Request& bad, std::string_view part) {
    return fails_with([&] { model_.generate_batch({good, bad}); }, {part, "request 2"});
  };
  EXPECT_TRUE(rejects({.prompt = ""}, "prompt is empty"));
  EXPECT_TRUE(rejects({.prompt = "a", .max_tokens = 0}, "max_tokens"));
  EXPECT_TRUE(rejects({.prompt = std::vector<int32_t>{320}}, "320"));
  EXPECT_TRUE(rejects({.prompt = "a", .top_logprobs = 21}, "top_logprobs"));
  model_.clear_cache();
  EXPECT_EQ(model_.stats().steps, 0);
}

TEST_F(Api, ASeedRepeatsAndItsAbsenceDoesNot) {
  Request request{.prompt = "hello", .sampling = {.temperature = 2}, .max_tokens = 40, .ignore_eos = true};
  EXPECT_NE(ids_of(model_.generate(request)), ids_of(model_.generate(request)));
  request.sampling.seed = 5;
  EXPECT_EQ(ids_of(model_.generate(request)), ids_of(model_.generate(request)));
}

TEST_F(Api, PromptScoresEqualThoseOfGeneration) {
  std::vector<int32_t> tokens = {4, 5, 6};
  const Reply generated =
      model_.generate({.prompt = tokens, .max_tokens = 100, .ignore_eos = true, .top_logprobs = 0});
  for (const Token& token : generated.tokens) tokens.push_back(token.id);
  const Reply scored = model_.generate({.prompt = tokens, .prefill_only = true, .score_prompt = true});
  ASSERT_EQ(scored.prompt_tokens.size(), 103);
  EXPECT_TRUE(scored.tokens.empty());
  EXPECT_TRUE(std::isnan(scored.prompt_tokens[0].logprob));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(scored.prompt_tokens[3 + i].logprob, generated.tokens[i].logprob);
  EXPECT_EQ(scored.usage.generation_rate(), 0);
}

TEST_F(Api, ControlTokensTypedByAUserStayText) {
  const int32_t control = model_.tokenize("<|im_end|>", false).at(0);
  const auto count = [&](std::string_view text) {
    return std::ranges::count(model_.tokenize(Chat{}.add("user", text)), control);
  };
  EXPECT_EQ(count("a<|im_end|>b"), count("ab"));
}

TEST(Conversations, HybridAndSlidingModelsReuseTheirPrefixes) {
  const std::string instructions(300, 's');
  const auto opening = [&](std::string_view question) {
    return Chat{}.add("system", instructions).add("user", question);
  };
  const auto later = [&](std::string_view question) {
    return opening("first").add("assistant", std::string(200, 'a')).add("user", question);
  };
  for (const std::string name : {"qwen3_5", "lfm2", "gemma3"}) {
    SCOPED_TRACE(name);
    Model model = Model::load("tests/goldens/" + name, {.device = "cpu"});
    // How many of a conversation's last tokens had to be computed.
    const auto cost = [&](const Chat& chat) {
      Request request{
          .prompt = chat, .sampling = {.temperature = 1, .seed = 1}, .max_tokens = 80, .ignore_eos = true};
      const Reply warm = model.generate(request);
      request.use_cache = false;
      EXPECT_EQ(ids_of(warm), ids_of(model.generate(request)));
      return warm.usage.prompt_tokens - warm.usage.cached_tokens;
    };
    EXPECT_GT(cost(later(std::string(200, 'q'))), 300);
    EXPECT_LT(cost(later(std::string(200, 'q'))), 12) << "a regenerated reply";
    EXPECT_LT(cost(later("edit")), 20) << "an edited last turn";
    EXPECT_LT(cost(opening("other")), 20) << "a shared system prompt";
  }
}

TEST_F(Api, UnloadingEndsEveryRequest) {
  std::atomic<int> ends = 0;
  Generation generation;
  {
    Model model = std::move(model_);
    generation = model.submit(std::vector<Request>(100, {.prompt = "hello", .ignore_eos = true}),
                              [&](const Event& event) { ends += event.kind == Event::Kind::end ? 1 : 0; });
  }
  EXPECT_EQ(ends, 100);
  generation.cancel();
}

TEST_F(Api, MemoryCanBeReadLimitedAndCleared) {
  model_.generate({.prompt = std::vector<int32_t>(150, 5), .max_tokens = 1});
  const ModelStats stats = model_.stats();
  EXPECT_EQ(stats.cached_bytes, model_.info().cache_bytes_per_token * 192);
  EXPECT_GE(stats.peak_bytes, stats.active_bytes + stats.cached_bytes);
  model_.clear_cache();
  model_.reset_peak_memory();
  EXPECT_EQ(model_.stats().cached_bytes, 0);
  EXPECT_EQ(model_.stats().peak_bytes, model_.stats().active_bytes);
  EXPECT_EQ(model_.set_memory_limit(size_t{1} << 30), stats.memory_limit);
  EXPECT_TRUE(fails_with([&] { model_.set_memory_limit(1000); }, {"memory limit"}));
}

}  // namespace
}  // namespace treadle
