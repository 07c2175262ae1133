#include <atomic>
#include <random>

#include "core/error.h"
#include "engine/recorder.h"
#include "models/encoders/encoder.h"
#include "support/conversation.h"

namespace treadle {
namespace {

// Below these lie a golden's special tokens, placeholders among them.
constexpr int32_t kFirstPlainToken = 40;

std::vector<int32_t> without_placeholders(std::vector<int32_t> tokens) {
  for (int32_t& token : tokens) token = std::max(token, kFirstPlainToken);
  return tokens;
}

/// A prompt as text and the numbers of a golden's files, from which a job can be made for any copy of the
/// model.
struct Script {
  std::vector<std::variant<std::vector<int32_t>, int>> parts;

  Script& text(int count, uint64_t seed) { return text(random_tokens(count, seed)); }
  Script& text(const std::vector<int32_t>& tokens) {
    parts.emplace_back(without_placeholders(tokens));
    return *this;
  }
  Script& item(int number) {
    parts.emplace_back(number);
    return *this;
  }
};

struct MediaModel : TestModel {
  MediaModel(Backend& backend, const std::string& folder, const CacheSettings& cache = {})
      : TestModel(backend, folder, {}, cache), files(read_conversation(folder).media) {}

  const Encoder& encoder_of(const Media& file) const {
    return *(file.kind == Media::Kind::image ? loaded.encoders.images : loaded.encoders.audio);
  }

  Job job(const Script& script, Job settings = {.max_tokens = 3}) const {
    std::vector<PromptItem> items;
    for (const auto& part : script.parts) {
      if (const auto* tokens = std::get_if<std::vector<int32_t>>(&part)) {
        settings.prompt = joined(settings.prompt, *tokens);
        continue;
      }
      const Media& file = files[std::get<int>(part)];
      const Encoder& encoder = encoder_of(file);
      const MediaLayout layout = encoder.lay_out(*file.bytes, {});
      for (const auto& [words, token, count] : layout.parts)
        settings.prompt.insert(settings.prompt.end(), count, std::max(token, 0));
      settings.prompt.push_back(kFirstPlainToken);
      PromptItem& item = items.emplace_back(PromptItem{.name = file.name,
                                                       .encoder = &encoder,
                                                       .rows = encoder.rows_of(layout),
                                                       .grid_columns = layout.grid_columns});
      item.digest.fill(std::get<int>(part));
      item.prepare = [this, &encoder, &file] {
        ++decoded;
        return encoder.prepare(*file.bytes, {});
      };
    }
    place_items(settings, std::move(items));
    return settings;
  }

  /// What the largest item takes while it is encoded, and the rows of all.
  size_t item_bytes(const Backend& backend) const {
    size_t work = 0;
    size_t rows = 0;
    for (const Media& file : files) {
      const Encoder& encoder = encoder_of(file);
      const int count = encoder.rows_of(encoder.lay_out(*file.bytes, {}));
      work = std::max(work, encoder.work_bytes(backend, encoder.prepare(*file.bytes, {}), count));
      rows += encoder.output_bytes(count);
    }
    return work + rows;
  }

  std::vector<Media> files;
  mutable std::atomic<int> decoded = 0;
};

/// Scratch varies with the back end, so the budget is set afresh to leave a known room for pages.
void leave_room(const Backend& backend, Engine& engine, size_t room) {
  engine.cache().set_limits({.total = backend.allocated_bytes() - engine.cache().usage().total + room});
}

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
  leave_room(*backend_, engine_, model_.item_bytes(*backend_) / 2);
  const auto large = submit(engine_, model_.job(Script{}.item(0)));
  EXPECT_EQ(complete(engine_, {.prompt = {50}, .max_tokens = 3})->end, JobEnd::length);
  EXPECT_TRUE(large->error.starts_with("image0.png: encoding it takes")) << large->error;
}

TEST_F(Items, NothingStaysWithACacheLimitOfZero) {
  engine_.cache().set_limits({.cached = 0});
  EXPECT_EQ(complete(engine_, model_.job(question_))->end, JobEnd::length);
  EXPECT_EQ(engine_.cache().usage().total, 0);
}

/// Whatever else happens, a job with text, images and sounds gets the bits of its solo, cold run.
class MediaSchedules : public testing::TestWithParam<std::string> {
 protected:
  static constexpr size_t kJobs = 20;
  static constexpr int kLongestPrompt = 420;
  static constexpr int kLongestReply = 90;

  struct Case {
    Script script;
    Job settings;
    std::shared_ptr<Recorder> solo;
  };

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  std::unique_ptr<Backend> open(int threads) const {
    return open_backend(GetParam(), {.threads = threads, .deterministic = true});
  }

  /// Prompts are new, or go on from any part of an earlier prompt and its reply, as conversations do.
  void make_cases() {
    const auto backend = open(1);
    const MediaModel model(*backend, folder_, cache_);
    Engine engine(*backend, model.loaded, {});
    std::vector<Script> histories = {Script{}.text(70, 1)};
    for (cases_.clear(); cases_.size() < kJobs;) {
      Script script = histories[between(0, static_cast<int>(histories.size()) - 1)];
      if (one_in(2)) script.parts.resize(between(0, static_cast<int>(script.parts.size())));
      for (int items = between(0, 2); items > 0; --items)
        script.item(between(0, static_cast<int>(model.files.size()) - 1));
      script.text(between(1, 40), random_());
      const Job settings{.max_tokens = between(1, kLongestReply),
                         .sampling = {.temperature = 0.9F, .seed = between(0, 1000)},
                         .score_prompt = one_in(7),
                         .cache_key = one_in(6) ? "other" : ""};
      Job cold = model.job(script, settings);
      if (cold.prompt.size() > kLongestPrompt) continue;
      cold.use_cache = false;
      const Case& test = cases_.emplace_back(Case{script, settings, submit(engine, cold)});
      test.solo->masked = one_in(3);
      drain(engine);
      std::vector<int32_t> reply;
      for (const auto& [token, logprob] : test.solo->tokens) reply.push_back(token);
      histories.push_back(script.text(reply));
    }
  }

  /// Returns how often each of several things happened.
  std::vector<uint64_t> run_schedule() {
    const auto backend = open(between(1, 2));
    const MediaModel model(*backend, folder_, cache_);
    const int step_rows = between(8, 120);
    Engine engine(*backend, model.loaded,
                  {.scheduler = {between(4, 12), step_rows, between(5, step_rows)}, .run_ahead = one_in(2)});
    const size_t least_room = model.loaded.cache.bytes_for(kLongestPrompt + kLongestReply, kLongestPrompt) +
                              model.item_bytes(*backend);
    size_t room = least_room;
    std::vector<std::shared_ptr<Recorder>> recorders;
    std::vector<std::weak_ptr<Sequence>> handles(kJobs);
    for (int step = 0; (recorders.size() < kJobs || !engine.idle()) && step < 100'000; ++step) {
      if (one_in(10)) room = least_room * (one_in(2) ? 1 : 4);
      leave_room(*backend, engine, room);
      for (int burst = one_in(20) ? between(1, 10) : 0; burst > 0 && recorders.size() < kJobs; --burst) {
        const Case& test = cases_[recorders.size()];
        recorders.push_back(
            submit(engine, model.job(test.script, test.settings), &handles[recorders.size()]));
        recorders.back()->masked = test.solo->masked;
      }
      if (one_in(40)) engine.cancel(handles[between(0, kJobs - 1)]);
      engine.step();
      EXPECT_LE(engine.cache().usage().total, std::max(room, engine.cache().capacity()));
    }
    EXPECT_TRUE(engine.idle());
    EXPECT_EQ(engine.cache().usage().active, 0);
    uint64_t cancellations = 0;
    for (size_t index = 0; index < recorders.size(); ++index) {
      const Recorder& actual = *recorders[index];
      const bool cut_short = actual.end == JobEnd::cancelled;
      cancellations += cut_short ? 1 : 0;
      EXPECT_TRUE(cut_short || actual.end == JobEnd::length) << actual.error;
      for (const auto scores : {&Recorder::tokens, &Recorder::prompt_scores, &Recorder::alternatives}) {
        Recorder::Scores expected = *cases_[index].solo.*scores;
        if (cut_short) expected.resize(std::min(expected.size(), (actual.*scores).size()));
        EXPECT_EQ(actual.*scores, expected) << "job " << index;
      }
    }
    return {engine.counts().cache_hits, engine.counts().encoder_cache_hits, engine.cache().evictions(),
            engine.scheduler().preemptions(), cancellations};
  }

  /// Schedules are drawn until each of those things has really happened.
  void run_schedules(const std::string& folder, const CacheSettings& cache = {}) {
    SCOPED_TRACE(folder);
    folder_ = folder;
    cache_ = cache;
    make_cases();
    std::vector<uint64_t> totals = run_schedule();
    for (int round = 1; !HasFailure() && (round < 2 || std::ranges::min(totals) == 0); ++round) {
      ASSERT_LT(round, 20) << testing::PrintToString(totals);
      std::ranges::transform(totals, run_schedule(), totals.begin(), std::plus{});
    }
  }

  std::mt19937_64 random_{1};  // NOLINT(cert-msc51-cpp): the schedules should be the same each time
  std::string folder_;
  CacheSettings cache_;
  std::vector<Case> cases_;
};

TEST_P(MediaSchedules, EveryJobGetsTheBitsOfItsSoloRun) {
  for (const std::string& folder : media_golden_folders()) run_schedules(folder);
}

TEST_P(MediaSchedules, SoDoJobsOnPackedAndRollingCaches) {
  run_schedules(media_golden_folder("qwen3_vl"), {{KvFormat::Scheme::uniform, 4, 4}});
  run_schedules(media_golden_folder("qwen3_5"), {{KvFormat::Scheme::turboquant, 3, 4}, 100});
  run_schedules(media_golden_folder("idefics3"), {.max_tokens = 90});
}

std::vector<std::string> tuned_devices() {
  std::vector<std::string> devices = {"cpu", "cuda"};
  std::erase_if(devices, [](const std::string& device) { return kernel_sets(device).empty(); });
  return devices;
}

INSTANTIATE_TEST_SUITE_P(On, MediaSchedules, testing::ValuesIn(tuned_devices()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace treadle
