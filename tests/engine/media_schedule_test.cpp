#include <random>

#include "engine/media_model.h"
#include "engine/partial_drafter.h"

namespace treadle {
namespace {

/// It may attach a drafter to the model.
using Drafting = std::function<DraftSettings(Backend& backend, TestModel& model)>;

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
      Job settings{.max_tokens = between(1, kLongestReply),
                   .sampling = {.temperature = 0.9F, .seed = between(0, 1000)},
                   .score_prompt = one_in(7),
                   .cache_key = one_in(6) ? "other" : ""};
      // A token that comes up often gives drafts a chance.
      if (drafting_ && one_in(2)) settings.sampling.logit_bias = {{kFirstPlainToken, 7.0F}};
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
    EXPECT_GT(engine.counts().images, 0);
    EXPECT_EQ(engine.counts().clips > 0, model.loaded.encoders.audio != nullptr);
  }

  /// Returns how often each of several things happened.
  std::vector<uint64_t> run_schedule() {
    const auto backend = open(between(1, 2));
    MediaModel model(*backend, folder_, cache_);
    DraftSettings drafts;
    if (drafting_) {
      drafts = drafting_(*backend, model);
      drafts.length = between(1, 6);
    }
    const int step_rows = between(8, 120);
    Engine engine(*backend, model.loaded,
                  {.scheduler = {between(4, 12), step_rows, between(5, step_rows)},
                   .run_ahead = one_in(2),
                   .drafts = drafts});
    // Encoders and draft models take their scratch before a step is planned. A real limit allows for that,
    // but these do not.
    Script everything;
    for (int file = 0; file < std::ssize(model.files); ++file) everything.item(file);
    complete(engine, model.job(everything.text(2 * step_rows, 2), {.max_tokens = 20, .use_cache = false}));
    const size_t least_room = model.loaded.cache.bytes_for(kLongestPrompt + kLongestReply, kLongestPrompt) +
                              model.item_bytes(*backend);
    size_t room = least_room;
    std::vector<std::shared_ptr<Recorder>> recorders;
    std::vector<std::weak_ptr<Sequence>> handles(kJobs);
    for (int step = 0; (recorders.size() < kJobs || !engine.idle()) && step < 100'000; ++step) {
      if (one_in(10)) room = least_room * (one_in(2) ? 1 : 4);
      leave_room(engine, room);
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
    const EngineCounts& counts = engine.counts();
    std::vector<uint64_t> seen = {counts.cache_hits, counts.encoder_cache_hits, engine.cache().evictions(),
                                  engine.scheduler().preemptions(), cancellations};
    if (drafting_)
      seen.insert(seen.end(), {counts.accepted_drafts, counts.drafted_tokens - counts.accepted_drafts});
    return seen;
  }

  /// Schedules are drawn until each of those things has really happened.
  void run_schedules(const std::string& folder, const CacheSettings& cache = {}, Drafting drafting = {}) {
    SCOPED_TRACE(folder);
    drafting_ = std::move(drafting);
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
  Drafting drafting_;  ///< The solo runs have no drafts.
  std::vector<Case> cases_;
};

TEST_P(MediaSchedules, EveryJobGetsTheBitsOfItsSoloRun) {
  for (const std::string& folder : media_golden_folders()) run_schedules(folder);
}

TEST_P(MediaSchedules, SoDoJobsOnPackedAndRollingCaches) {
  run_schedules(media_golden_folder("qwen3_vl"), {{KvFormat::Scheme::uniform, 4, 4}});
  run_schedules(media_golden_folder("qwen3_5"), {{KvFormat::Scheme::turboquant, 3, 4}, 100});
  run_schedules(media_golden_folder("idefics3"), {.max_tokens = 90});
  run_schedules(media_golden_folder("gemma4"), {{KvFormat::Scheme::uniform, 8, 8}});
  run_schedules(media_golden_folder("gemma4_unified"), {{KvFormat::Scheme::turboquant, 3, 4}, 100});
  run_schedules(media_golden_folder("gemma3"), {{KvFormat::Scheme::uniform, 4, 4}, 1, 90});
}

TEST_P(MediaSchedules, DraftsThatAreLookedUpChangeNoBit) {
  const auto look_up = [](Backend& /*backend*/, TestModel& /*model*/) {
    return DraftSettings{.look_up = true};
  };
  run_schedules(media_golden_folder("qwen3_vl"), {}, look_up);
  run_schedules(media_golden_folder("gemma4_unified"), {{KvFormat::Scheme::uniform, 4, 4}}, look_up);
}

TEST_P(MediaSchedules, NorDoThoseOfAModelThatCannotSee) {
  for (const char* name : {"qwen3_5", "gemma3"}) {
    run_schedules(media_golden_folder(name), {}, [&](Backend& backend, TestModel& model) {
      const auto checkpoint = open_checkpoint(golden_folder(name));
      model.loaded.draft_model = std::make_unique<LoadedNetwork>(checkpoint->config(), *checkpoint, backend);
      return DraftSettings{};
    });
  }
}

TEST_P(MediaSchedules, NorDoThoseOfTrainedDrafters) {
  for (const std::string drafter : {"qwen3_5-mtp", "gemma4-assistant"}) {
    run_schedules(media_golden_folder(drafter.substr(0, drafter.find('-'))),
                  {{KvFormat::Scheme::uniform, 4, 4}}, [&](Backend& backend, TestModel& model) {
                    attach_drafter(model, backend, "tests/drafters/" + drafter);
                    model.loaded.drafter = std::make_unique<PartialDrafter>(
                        backend, std::move(model.loaded.drafter), kFirstPlainToken);
                    return DraftSettings{};
                  });
  }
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
