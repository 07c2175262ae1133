// The strongest test there is: whatever else happens, a job gets the bits of its solo, cold run.

#include <filesystem>
#include <random>

#include "engine/partial_drafter.h"
#include "engine/recorder.h"
#include "support/support.h"

namespace treadle {
namespace {

constexpr int kJobs = 28;
constexpr int kLongestSequence = 510;
constexpr int kLongestBlock = 80;

class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}
  int between(int low, int high) { return low + static_cast<int>(generator_() % (high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }

 private:
  std::mt19937_64 generator_;
};

Sampling random_sampling(Dice& dice) {
  if (dice.one_in(4)) return {};
  Sampling sampling{.temperature = 0.9F, .seed = dice.between(0, 1000)};
  if (dice.one_in(2)) sampling.top_k = 20;
  if (dice.one_in(2)) sampling.top_p = 0.9F;
  if (dice.one_in(3)) sampling.min_p = 0.05F;
  if (dice.one_in(3)) sampling.xtc_probability = 0.5F;
  if (dice.one_in(3)) sampling.repetition_penalty = 1.3F;
  if (dice.one_in(3)) sampling.repetition_context_size = 20;
  if (dice.one_in(3)) sampling.frequency_penalty = 0.4F;
  if (dice.one_in(4)) sampling.logit_bias = {{kFavourite, 3.0F}};
  return sampling;
}

struct Case {
  Job job;
  int stop_after = -1;
  std::shared_ptr<Recorder> solo;
};

using DiffusionMaker = Diffusion (*)(Dice& dice);

/// Leaves a job what diffusion can honour. It has no log-probabilities, so its logits are compared instead.
void denoise(Job& job, Diffusion settings) {
  const Sampling& given = job.sampling;
  job.sampling = {.temperature = given.temperature,
                  .top_k = given.top_k,
                  .top_p = given.top_p,
                  .min_p = given.min_p,
                  .seed = given.seed,
                  .diffusion = std::move(settings)};
  job.score_prompt = false;
  job.wants_logits = true;
}

/// Prompts are new, or go on from any point of an earlier prompt and its reply, as conversations do.
std::vector<Case> make_cases(Dice& dice, Engine& solo_engine, int adapters, bool predictable,
                             DiffusionMaker diffusion) {
  std::vector<Case> cases;
  std::vector<std::vector<int32_t>> histories = {random_tokens(150, 1)};
  for (int index = 0; index < kJobs; ++index) {
    std::vector<int32_t> prompt = histories[dice.between(0, static_cast<int>(histories.size()) - 1)];
    if (dice.one_in(2) || prompt.size() > 260)
      prompt.resize(dice.between(1, std::min(260, static_cast<int>(prompt.size()))));
    const int shared = static_cast<int>(prompt.size());
    prompt = joined(prompt, random_tokens(dice.one_in(4) ? 0 : dice.between(1, 70), 100 + index));
    Case& test = cases.emplace_back();
    test.job = {.prompt = prompt,
                .max_tokens = dice.one_in(10) ? 0 : dice.between(1, 180),
                .sampling = random_sampling(dice),
                .score_prompt = dice.one_in(7),
                .cache_key = dice.one_in(6) ? "other" : "",
                .resume_points = {shared}};
    if (dice.one_in(3)) test.stop_after = dice.between(1, 40);
    if (predictable && dice.one_in(2))
      test.job.sampling.logit_bias = {{kFavourite, static_cast<float>(dice.between(2, 12))}};
    if (adapters > 0) test.job.adapter = dice.between(-1, adapters - 1);
    test.job.cache_key += std::to_string(test.job.adapter);
    const Diffusion settings = diffusion != nullptr ? diffusion(dice) : Diffusion{};
    const bool denoised = settings != Diffusion{};
    if (denoised) denoise(test.job, settings);

    Job cold = test.job;
    cold.use_cache = false;
    test.solo = submit(solo_engine, cold);
    test.solo->stop_after = test.stop_after;
    test.solo->masked = index % 3 == 0 && !denoised;
    drain(solo_engine);
    for (const auto& [token, logprob] : test.solo->tokens) prompt.push_back(token);
    histories.push_back(prompt);
  }
  return cases;
}

struct Happenings {
  uint64_t hits = 0;
  uint64_t evictions = 0;
  uint64_t preemptions = 0;
  uint64_t cancellations = 0;
  std::array<uint64_t, 3> rounds = {};  // That accepted none, some and all of their drafts.

  bool complete(bool drafts) const {
    return std::min({hits, evictions, preemptions, cancellations}) > 0 &&
           (!drafts || std::ranges::min(rounds) > 0);
  }
};

void expect_same(const Recorder& actual, const Recorder& solo) {
  const bool cut_short = actual.end == JobEnd::cancelled;
  if (!cut_short) {
    EXPECT_EQ(actual.end, solo.end) << actual.error;
    EXPECT_EQ(actual.logit_digests.size(), solo.logit_digests.size());
  }
  EXPECT_TRUE(std::ranges::includes(solo.logit_digests, actual.logit_digests));
  for (const auto scores : {&Recorder::tokens, &Recorder::prompt_scores, &Recorder::alternatives}) {
    Recorder::Scores expected = solo.*scores;
    if (cut_short) expected.resize(std::min(expected.size(), (actual.*scores).size()));
    EXPECT_EQ(actual.*scores, expected);
  }
}

struct Subject {
  std::string folder;
  std::optional<Quantisation> quantisation;
  std::vector<std::string> adapters;
  CacheSettings cache;
  /// If set, the schedules run with drafts, and the solo runs without. It may attach a drafter to the model.
  std::function<DraftSettings(Backend& backend, TestModel& model)> drafting;
  DiffusionMaker diffusion = nullptr;  ///< Makes each job's settings.

  TestModel load(Backend& backend) const { return {backend, folder, quantisation, cache, adapters}; }
};

void run_schedule(const TestDevice& device, const Subject& subject, const std::vector<Case>& cases,
                  Dice& dice, Happenings& happenings) {
  const auto backend = device.open(dice.between(1, 3), true);
  TestModel model = subject.load(*backend);
  DraftSettings drafts;
  if (subject.drafting) {
    drafts = subject.drafting(*backend, model);
    drafts.length = dice.one_in(4) ? 0 : dice.between(1, dice.one_in(3) ? 15 : 4);
  }
  const int step_rows = dice.between(5, 120);
  Engine engine(*backend, model.loaded,
                {.scheduler = {dice.between(4, 12), step_rows, dice.between(3, step_rows)},
                 .run_ahead = dice.one_in(2),
                 .drafts = drafts});
  // A draft model takes its scratch before a step is planned. A real limit allows for that, but these do not.
  if (model.loaded.draft_model)
    complete(engine, {.prompt = random_tokens(2 * step_rows, 2), .max_tokens = 40, .use_cache = false});
  const int overhang = subject.diffusion != nullptr ? kLongestBlock : 0;
  const size_t least_room =
      model.loaded.cache.bytes_for(kLongestSequence + overhang, step_rows + 2 * overhang);
  // A draft model's pages share the room, so it takes more before anything stays cached.
  const int most_halves = model.loaded.draft_model ? 8 : 5;
  size_t room = least_room;
  std::vector<std::shared_ptr<Recorder>> recorders;
  std::vector<std::weak_ptr<Sequence>> handles(cases.size());
  for (int step = 0; recorders.size() < cases.size() || !engine.idle(); ++step) {
    ASSERT_LT(step, 100'000);
    if (dice.one_in(40)) room = least_room * dice.between(2, most_halves) / 2;
    leave_room(engine, room);
    for (int burst = dice.one_in(25) ? dice.between(1, 5) : 0; burst > 0 && recorders.size() < cases.size();
         --burst) {
      const size_t index = recorders.size();
      recorders.push_back(submit(engine, cases[index].job, &handles[index]));
      recorders.back()->stop_after = cases[index].stop_after;
      recorders.back()->masked = cases[index].solo->masked;
    }
    if (dice.one_in(40)) engine.cancel(handles[dice.between(0, kJobs - 1)]);
    engine.step();
    ASSERT_LE(engine.cache().usage().total,
              std::max(room, engine.cache().capacity()));  // Scratch may shrink.
  }
  EXPECT_EQ(engine.cache().usage().active, 0);
  for (size_t index = 0; index < cases.size(); ++index) {
    SCOPED_TRACE(testing::Message() << "job " << index);
    expect_same(*recorders[index], *cases[index].solo);
    for (const auto& [drafted, accepted] : recorders[index]->rounds)
      ++happenings.rounds[accepted == 0 ? 0 : (accepted < drafted ? 1 : 2)];
    happenings.cancellations += recorders[index]->end == JobEnd::cancelled ? 1 : 0;
  }
  happenings.hits += engine.counts().cache_hits;
  happenings.evictions += engine.cache().evictions();
  happenings.preemptions += engine.scheduler().preemptions();
}

void run_schedules(const TestDevice& device, const Subject& subject, uint64_t seed) {
  SCOPED_TRACE(subject.folder);
  Dice dice(seed);
  const auto backend = device.open(1, true);
  const TestModel model = subject.load(*backend);
  Engine solo_engine(*backend, model.loaded, {});
  const int adapters = static_cast<int>(subject.adapters.size());
  const auto logits_with = [&](int adapter) {
    return teacher_forced_logits(*backend, model.loaded, random_tokens(4, 1), {4}, nullptr, adapter);
  };
  for (int adapter = 0; adapter < adapters; ++adapter)
    ASSERT_NE(logits_with(adapter), logits_with(adapter - 1));

  const bool drafts = static_cast<bool>(subject.drafting);
  const std::vector<Case> cases = make_cases(dice, solo_engine, adapters, drafts, subject.diffusion);
  // Schedules are drawn until each kind of event has really happened.
  Happenings seen;
  for (int round = 0; !seen.complete(drafts) || round < 2; ++round) {
    ASSERT_LT(round, 10) << seen.hits << " hits, " << seen.evictions << " evictions, " << seen.preemptions
                         << " pre-emptions, rounds " << testing::PrintToString(seen.rounds);
    run_schedule(device, subject, cases, dice, seen);
    if (testing::Test::HasFailure()) return;
  }
}

std::optional<Quantisation> every_other(uint64_t seed) {
  return seed % 2 == 0 ? std::optional(Quantisation{}) : std::nullopt;
}

class Schedules : public testing::TestWithParam<TestDevice> {};

TEST_P(Schedules, EveryJobGetsTheBitsOfItsSoloRun) {
  uint64_t seed = 0;
  for (const std::string& folder : committed_golden_folders()) {
    ++seed;
    run_schedules(GetParam(), {folder, every_other(seed)}, seed);
    if (HasFailure()) return;
  }
}

TEST_P(Schedules, JobsWithDifferentAdaptersAndNoneShareBatches) {
  uint64_t seed = 0;
  for (const char* name : {"llama", "qwen3", "gpt2", "qwen3_next"}) {
    ++seed;
    const TemporaryFolder whole;
    const TemporaryFolder sparse;
    write_random_adapter(golden_folder(name), whole.path(), 8, 1);
    write_random_adapter(golden_folder(name), sparse.path(), 3, 3);
    run_schedules(GetParam(), {golden_folder(name), every_other(seed), {whole.path(), sparse.path()}}, seed);
    if (HasFailure()) return;
  }
}

TEST_P(Schedules, SoDoJobsOnPackedAndRollingCaches) {
  const KvFormat uniform{KvFormat::Scheme::uniform, 4, 4};
  const KvFormat turboquant{KvFormat::Scheme::turboquant, 3, 4};
  const CacheSettings settings[] = {{uniform}, {turboquant, 100}, {{}, 0, 90}, {uniform, 1, 90}};
  uint64_t seed = 100;
  for (const char* name : {"llama", "gpt_oss", "gemma4", "qwen3_5"}) {
    for (const CacheSettings& cache : settings) {
      SCOPED_TRACE(testing::Message() << name << ", setting " << &cache - settings);
      run_schedules(GetParam(), {.folder = golden_folder(name), .cache = cache}, ++seed);
    }
  }
}

/// Runs schedules with drafts for a plain model, and again with quantised weights, an adapter and a changed
/// cache.
void run_drafted_schedules(const TestDevice& device, std::string_view target, uint64_t seed,
                           const decltype(Subject::drafting)& drafting) {
  const KvFormat uniform{KvFormat::Scheme::uniform, 4, 4};
  const CacheSettings caches[] = {{uniform}, {{KvFormat::Scheme::turboquant, 3, 4}, 100}, {uniform, 1, 90}};
  const std::string folder = golden_folder(target);
  const TemporaryFolder adapter;
  write_random_adapter(folder, adapter.path(), 4, 2);
  run_schedules(device, {.folder = folder, .drafting = drafting}, seed);
  if (testing::Test::HasFailure()) return;
  run_schedules(device, {folder, Quantisation{}, {adapter.path()}, caches[seed % 3], drafting}, seed + 1000);
}

TEST_P(Schedules, DraftsThatAreLookedUpChangeNoBit) {
  uint64_t seed = 200;
  for (const char* target : {"qwen3_5", "gemma4", "lfm2", "bailing_moe_linear"})
    run_drafted_schedules(GetParam(), target, ++seed,
                          [](Backend&, TestModel&) { return DraftSettings{.look_up = true}; });
}

TEST_P(Schedules, NorDoThoseOfASmallerModel) {
  uint64_t seed = 300;
  for (const char* target : {"qwen3", "qwen3_5", "mistral"}) {
    // The same model in fewer bits is often right, and often not.
    run_drafted_schedules(GetParam(), target, ++seed, [&](Backend& backend, TestModel& model) {
      const auto checkpoint = open_checkpoint(golden_folder(target));
      checkpoint->quantise(Quantisation::of("affine", 6, 32));
      model.loaded.draft_model = std::make_unique<LoadedNetwork>(checkpoint->config(), *checkpoint, backend);
      return DraftSettings{};
    });
  }
}

TEST_P(Schedules, NorDoThoseOfTrainedDrafters) {
  uint64_t seed = 400;
  for (const GoldenDrafter& golden : golden_drafters()) {
    SCOPED_TRACE(golden.folder);
    const std::string target = std::filesystem::path(golden.target).filename();
    run_drafted_schedules(GetParam(), target, ++seed, [&](Backend& backend, TestModel& model) {
      attach_drafter(model, backend, golden.folder);
      model.loaded.drafter =
          std::make_unique<PartialDrafter>(backend, std::move(model.loaded.drafter), kFavourite);
      return DraftSettings{};
    });
  }
}

Diffusion random_canvas(Dice& dice) {
  Diffusion settings{.max_denoising_steps = dice.between(1, 4)};
  if (dice.one_in(2)) settings.threshold = 0.5F;
  if (dice.one_in(2)) settings.block_length = dice.between(8, 24);
  if (dice.one_in(2)) settings.diffusion_min_canvas_length = dice.between(1, 8);
  return settings;
}

Diffusion random_masked(Dice& dice) {
  // Blocks that fill pages, that straddle them and that are longer. Few lengths, so that prefixes are
  // shared.
  constexpr int kLengths[] = {32, 32, 12, 12, kLongestBlock};
  return {.generation_mode = "diffusion",
          .block_length = kLengths[dice.between(0, 4)],
          .max_denoising_steps = dice.between(2, 6),
          .threshold = 0.1F * static_cast<float>(dice.between(2, 8))};
}

Diffusion random_edited(Dice& dice) {
  Diffusion settings = random_masked(dice);
  if (dice.one_in(3)) settings.editing_threshold = 0.7F;
  return settings;
}

Diffusion random_mode(Dice& dice) {
  if (dice.one_in(4)) return {};
  return dice.one_in(4) ? Diffusion{.generation_mode = "linear_speculative"} : random_masked(dice);
}

TEST_P(Schedules, DenoisedJobsGetTheBitsOfTheirSoloRuns) {
  const std::pair<std::string, DiffusionMaker> families[] = {{"diffusion_gemma", random_canvas},
                                                             {"llada2_moe", random_edited},
                                                             {"nemotron_labs_diffusion", random_mode}};
  uint64_t seed = 400;
  for (const auto& [name, maker] : families) {
    const std::string folder = "tests/diffusion/" + name;
    const CacheSettings packed{{KvFormat::Scheme::uniform, 4, 4}};
    run_schedules(GetParam(), {.folder = folder, .diffusion = maker}, ++seed);
    run_schedules(GetParam(), {.folder = folder + "_mlx", .cache = packed, .diffusion = maker}, ++seed);
    if (HasFailure()) return;
  }
}

/// The reference back end is slow, and a device's lesser kernel sets are covered by the op suite.
std::vector<TestDevice> best_tuned_devices() {
  std::vector<TestDevice> devices;
  for (const char* device : {"cpu", "cuda"}) {
    if (const std::vector<std::string> sets = kernel_sets(device); !sets.empty())
      devices.push_back({device, sets.back()});
  }
  return devices;
}

INSTANTIATE_TEST_SUITE_P(On, Schedules, testing::ValuesIn(best_tuned_devices()), name_of_test_device);

}  // namespace
}  // namespace treadle
