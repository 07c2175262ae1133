// Makes the device fail at one call after another, once or for good, under every way of generating.

#include <future>
#include <thread>

#include "api/failing_backend.h"
#include "api/model_state.h"
#include "support/conversation.h"
#include "support/support.h"
#include "treadle/speech.h"

namespace treadle {
namespace {

constexpr int kRequests = 3;
constexpr int kPlaces = 60;

/// The tokens or codes of a reply; absent if the device failed it.
using Outcome = std::optional<std::vector<int32_t>>;

Outcome failure(const Error& error) {
  EXPECT_EQ(error.kind(), ErrorKind::unavailable) << error.what();
  return std::nullopt;
}

std::vector<Outcome> answer(Model& model, const Prompt& prompt) {
  std::vector<Request> requests(kRequests, {.prompt = prompt, .max_tokens = 6, .ignore_eos = true});
  for (int index = 0; index < kRequests; ++index) {
    requests[index].sampling = {.temperature = 3, .seed = index};
    if (model.info().generation_modes[0] != "ar") {
      requests[index].sampling.diffusion.block_length = 8;
      requests[index].sampling.diffusion.max_denoising_steps = 2;
    }
  }
  std::vector<Outcome> outcomes;
  for (const Reply& reply : model.generate_batch(std::move(requests))) {
    std::vector<int32_t> ids;
    for (const Token& token : reply.tokens) ids.push_back(token.id);
    outcomes.push_back(reply.error ? failure(*reply.error) : ids);
  }
  return outcomes;
}

std::vector<Outcome> write(Model& model) {
  return answer(model, "The loom, the loom, the loom");
}

std::vector<Outcome> look(Model& model) {
  Chat chat = read_conversation(model.info().folder);
  chat.messages = R"([{"role": "user", "content": [{"type": "image"}]}])";
  chat.media.erase(chat.media.begin(), chat.media.end() - 1);
  return answer(model, chat);
}

std::vector<Outcome> speak(Model& model) {
  const auto one = [&model](uint64_t seed) -> Outcome {
    try {
      return model.speak({.text = "Hello.", .seed = seed, .max_frames = 2, .min_frames = 2}).codes;
    } catch (const Error& error) {
      return failure(error);
    }
  };
  std::future<Outcome> other = std::async(std::launch::async, one, 1);
  return {one(0), other.get()};
}

struct Scene {
  const char* name;
  const char* folder;
  std::vector<Outcome> (*play)(Model&);
  const char* drafter = "";
};

void PrintTo(const Scene& scene, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << scene.name;
}

constexpr Scene kScenes[] = {
    {"plain", "tests/goldens/llama", write},
    {"draft_model", "tests/goldens/llama", write, "tests/goldens/llama"},
    {"recurrent_mtp", "tests/goldens/qwen3_5", write, "tests/drafters/qwen3_5-mtp"},
    {"image", "tests/media_goldens/qwen3_5", look},
    {"masks", "tests/diffusion/llada2_moe", write},
    {"canvas", "tests/diffusion/diffusion_gemma", write},
    {"speech", "tests/models/speech/fish_omni_small", speak},
};

Model load(const Scene& scene, FaultPlan& plan, bool runs_ahead) {
  LoadOptions options;
  options.draft_model = scene.drafter;
  options.draft_tokens = options.draft_model.empty() ? 0 : 2;
  const auto device = [&] { return std::make_unique<FailingBackend>(plan, runs_ahead); };
  return load_model({.name = scene.folder, .device = device}, options);
}

/// Once the engine has dealt with all that came before.
ModelStats settled_stats(Model& model) {
  for (int turn = 0; turn < 2; ++turn) state_of(model).worker->call([](Engine&) {});
  return model.stats();
}

class DeviceFault : public testing::TestWithParam<Scene> {
 protected:
  /// `check` gets the number of requests that failed.
  static void sweep(int failing_calls, const std::function<void(Model&, int failed)>& check) {
    const Scene& scene = GetParam();
    for (const bool runs_ahead : {false, true}) {
      FaultPlan plan;
      Model model = load(scene, plan, runs_ahead);
      plan.heal();
      const std::vector<Outcome> sound = scene.play(model);
      ASSERT_EQ(std::ranges::count(sound, Outcome()), 0);
      const int calls = plan.calls;
      for (int spared = 0; spared < calls; spared += 1 + calls / kPlaces) {
        SCOPED_TRACE(fmt::format("after {} calls, running ahead: {}", spared, runs_ahead));
        model.clear_cache();
        plan.set(spared, failing_calls);
        const std::vector<Outcome> outcomes = scene.play(model);
        for (size_t index = 0; index < sound.size(); ++index)
          EXPECT_EQ(outcomes[index].value_or(*sound[index]), *sound[index]);
        check(model, static_cast<int>(std::ranges::count(outcomes, Outcome())));

        plan.heal();
        ASSERT_EQ(scene.play(model), sound) << "the failure has left something in the cache";
        const ModelStats stats = settled_stats(model);
        EXPECT_EQ(stats.fault, "");
        EXPECT_EQ(stats.running + stats.waiting, 0);
      }
    }
  }
};

TEST_P(DeviceFault, OneFailedCallLeavesTheModelHealthy) {
  sweep(1, [](Model& model, int /*failed*/) { EXPECT_EQ(settled_stats(model).fault, ""); });
}

TEST_P(DeviceFault, ALostDeviceEndsEveryRequestAndIsReported) {
  int losses = 0;
  sweep(FaultPlan::kNever, [&](Model& model, int failed) {
    if (failed == 0) return;
    ++losses;
    EXPECT_EQ(settled_stats(model).fault, "the GPU failed to run: unspecified launch failure");
  });
  EXPECT_GT(losses, kPlaces / 2);
}

INSTANTIATE_TEST_SUITE_P(Under, DeviceFault, testing::ValuesIn(kScenes), testing::PrintToStringParamName());

TEST(IdleDevice, IsNotGivenUpAfterOneFailedCall) {
  FaultPlan plan;
  Model model = load(kScenes[0], plan, true);
  plan.set(0, 1);
  for (int wait = 0; wait < 3000 && plan.calls == 0; ++wait)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  ASSERT_GT(plan.calls, 0);
  EXPECT_EQ(settled_stats(model).fault, "");
}

TEST(IdleDevice, IsNoticedWhenItGoesAndWhenItComesBack) {
  FaultPlan plan;
  const Model model = load(kScenes[0], plan, true);
  const auto becomes = [&](bool faulty) {
    for (int wait = 0; wait < 3000 && model.stats().fault.empty() == faulty; ++wait)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return model.stats().fault.empty() != faulty;
  };
  plan.set(0, FaultPlan::kNever);
  EXPECT_TRUE(becomes(true));
  plan.heal();
  EXPECT_TRUE(becomes(false));
  plan.set(0, FaultPlan::kNever);  // It can be unloaded without its device.
}

}  // namespace
}  // namespace treadle
