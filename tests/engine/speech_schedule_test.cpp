#include <random>

#include "engine/engine.h"
#include "engine/speech/speech_job.h"
#include "models/speech/codec.h"
#include "models/speech/speech_network.h"
#include "support/goldens.h"

namespace treadle {
namespace {

constexpr const char* kFolder = "tests/models/speech/fish_omni_small";

struct Order {
  SpeechTask task;
  int frames = 0;
  int resume_point = 0;
  bool wants_logits = false;
};

struct Heard {
  std::vector<int32_t> codes;
  std::vector<float> samples;
  std::vector<float> logits;
  std::optional<JobEnd> end;

  bool operator==(const Heard&) const = default;
};

struct Ear : SpeechListener {
  explicit Ear(SpeechTask given) : own_task(std::move(given)) {}

  const SpeechTask& task() const override { return own_task; }
  SoundStream& sound() override { return stream; }
  void on_frame_logits(int /*frame*/, std::span<const float> logits) override {
    heard.logits.insert(heard.logits.end(), logits.begin(), logits.end());
  }
  void on_sound(std::span<const int32_t> codes, std::span<const float> samples) override {
    EXPECT_FALSE(heard.end);
    heard.codes.insert(heard.codes.end(), codes.begin(), codes.end());
    heard.samples.insert(heard.samples.end(), samples.begin(), samples.end());
    if (throws) throw Error(ErrorKind::internal, "deaf");
  }
  void on_end(JobEnd how, const Error* /*error*/) noexcept override {
    EXPECT_FALSE(heard.end);
    heard.end = how;
    stream = {};
  }

  SpeechTask own_task;
  SoundStream stream;
  Heard heard;
  bool throws = false;
};

struct Rig {
  Rig(const TestDevice& device, int threads) : backend(device.open(threads, true)), model(*backend, kFolder) {
    model.loaded.codec = std::make_shared<Codec>(*open_codec(kFolder, model.checkpoint->config()), *backend);
  }

  std::unique_ptr<Backend> backend;
  TestModel model;
};

std::weak_ptr<Sequence> submit(Engine& engine, const Order& order, const std::shared_ptr<Ear>& ear,
                               bool use_cache) {
  return engine.submit(speech_job({.max_tokens = order.frames,
                                   .wants_logits = order.wants_logits,
                                   .use_cache = use_cache,
                                   .resume_points = {order.resume_point}},
                                  ear));
}

/// Prompts that share a stem up to their resume points, and often beyond: the stems differ in one late code,
/// and what follows in its first row, on which the tower's last cached entry depends.
std::vector<Order> random_orders(const SpeechAlphabet& alphabet, std::mt19937& random) {
  const auto random_row = [&] {
    SpeechRow row{static_cast<int32_t>(3 + random() % 300)};
    if (random() % 2 == 0) return row;
    for (int code = 0; code < alphabet.codes; ++code)
      row.codes[code] = static_cast<int32_t>(random() % alphabet.code_values);
    row.token = alphabet.first_frame_token + row.codes[0];
    return row;
  };
  std::vector<SpeechRow> stem(70);
  std::ranges::generate(stem, random_row);
  stem[66] = {alphabet.first_frame_token};
  const std::array sequels = {random_row(), random_row()};
  std::vector<Order> orders(10);
  for (Order& order : orders) {
    order = {{.prompt = stem, .rule = {1, random() % 2 == 0 ? 30 : 0, 0.95F}, .seed = random()},
             static_cast<int>(1 + random() % 30),
             70,
             random() % 2 == 0};
    order.task.prompt[66].codes[alphabet.codes - 1] = random() % 4 == 0 ? 1 : 0;
    order.task.prompt.push_back(sequels[random() % 2]);
    std::generate_n(std::back_inserter(order.task.prompt), random() % 60, random_row);
  }
  return orders;
}

std::vector<Heard> each_alone(const TestDevice& device, const std::vector<Order>& orders) {
  const Rig rig(device, 1);
  Engine engine(*rig.backend, rig.model.loaded, {});
  std::vector<Heard> all;
  for (const Order& order : orders) {
    const auto ear = std::make_shared<Ear>(order.task);
    submit(engine, order, ear, false);
    while (!engine.idle()) engine.step();
    all.push_back(ear->heard);
  }
  return all;
}

template <typename T>
bool is_start_of(const std::vector<T>& start, const std::vector<T>& whole) {
  return start.size() <= whole.size() && std::equal(start.begin(), start.end(), whole.begin());
}

class SpeechSchedules : public testing::TestWithParam<TestDevice> {};

TEST_P(SpeechSchedules, NeverChangeABit) {
  std::mt19937 random(1);
  const SpeechAlphabet alphabet = as_speech(*Rig(GetParam(), 1).model.loaded.network)->alphabet();
  std::vector<Order> orders;
  std::vector<Heard> expected;
  // Whether any order draws the end token turns on each back end's rounding.
  for (int tries = 0; tries < 8 && std::ranges::count(expected, JobEnd::stopped, &Heard::end) == 0; ++tries) {
    orders = random_orders(alphabet, random);
    expected = each_alone(GetParam(), orders);
  }
  for (const JobEnd end : {JobEnd::stopped, JobEnd::length})
    EXPECT_GT(std::ranges::count(expected, end, &Heard::end), 0);

  uint64_t preemptions = 0;
  uint64_t reused = 0;
  for (int round = 0; round < 4; ++round) {
    const Rig rig(GetParam(), 1 + round % 2);
    const int step_rows = std::array{5, 37, 512, 64}[round];
    Engine engine(*rig.backend, rig.model.loaded,
                  {.scheduler = {3 + 2 * round, step_rows, step_rows}, .run_ahead = round != 1});
    std::vector<std::shared_ptr<Ear>> ears;
    std::vector<std::weak_ptr<Sequence>> handles;
    for (int step = 0; ears.size() < orders.size() || !engine.idle(); ++step) {
      ASSERT_LT(step, 10'000) << "the engine makes no progress";
      if (ears.size() < orders.size() && random() % 3 == 0) {
        const Order& order = orders[ears.size()];
        handles.push_back(submit(engine, order, ears.emplace_back(std::make_shared<Ear>(order.task)), true));
        ears.back()->throws = random() % 16 == 0;
      }
      if (!handles.empty() && random() % 100 == 0) engine.cancel(handles[random() % handles.size()]);
      // A limit that falls for a step pre-empts whoever is youngest, in whatever state.
      const bool squeezed = engine.scheduler().running().size() > 1 && random() % 12 == 0;
      const size_t least = rig.backend->allocated_bytes() - engine.cache().usage().total +
                           rig.model.loaded.cache.bytes_for(256, step_rows);
      engine.cache().set_limits({.total = squeezed ? least : kNoLimit});
      engine.step();
    }
    for (size_t index = 0; index < orders.size(); ++index) {
      const Heard& heard = ears[index]->heard;
      const bool cut_short =
          heard.end == JobEnd::cancelled || (ears[index]->throws && heard.end == JobEnd::failed);
      EXPECT_TRUE(cut_short ? is_start_of(heard.samples, expected[index].samples) : heard == expected[index])
          << "order " << index << " in round " << round;
    }
    preemptions += engine.scheduler().preemptions();
    reused += engine.counts().reused_tokens;
  }
  EXPECT_GT(preemptions, 0);
  EXPECT_GT(reused, 0);
}

TREADLE_ON_EVERY_DEVICE(SpeechSchedules);

}  // namespace
}  // namespace treadle
