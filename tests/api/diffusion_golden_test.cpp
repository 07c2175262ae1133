// Whole generations of the diffusion families, against those of transformers and mlx-vlm.

#include <filesystem>

#include "api/model_state.h"
#include "core/diffusion_tunables.h"
#include "support/conversation.h"
#include "support/goldens.h"

namespace treadle {
namespace {

/// The committed ones, unless the live oracles' tests have written others.
std::vector<std::string> diffusion_folders() {
  const char* other = std::getenv("TREADLE_DIFFUSION_GOLDENS");
  std::vector<std::string> folders;
  for (const auto& entry : std::filesystem::directory_iterator(other != nullptr ? other : "tests/diffusion"))
    folders.push_back(entry.path());
  std::ranges::sort(folders);
  return folders;
}

std::vector<int32_t> tokens_in(const Json& list) {
  std::vector<int32_t> tokens;
  for (const Json& token : list.as_array()) tokens.push_back(static_cast<int32_t>(token.as_integer()));
  return tokens;
}

template <typename T>
void read(const Json& value, std::optional<T>& setting) {
  if (value.is_null()) return;
  if constexpr (std::is_same_v<T, std::string>) {
    setting = value.as_string();
  } else {
    setting = static_cast<T>(value.is_bool() ? value.as_bool() : value.as_number());
  }
}

Request request_for(const Json& test, const std::string& folder) {
  Request request{.max_tokens = static_cast<int>(test["max_tokens"].as_integer()),
                  .ignore_eos = true,
                  .use_cache = false};
  request.prompt = test["prompt"].is_null() ? Prompt(read_conversation(folder)) : tokens_in(test["prompt"]);
  if (const int64_t end = test["end_token"].as_integer(); end >= 0)
    request.extra_end_tokens = {static_cast<int32_t>(end)};
  Sampling& sampling = request.sampling;
  read(test["temperature"], sampling.temperature);
  read(test["top_k"], sampling.top_k);
  read(test["top_p"], sampling.top_p);
  read(test["seed"], sampling.seed);
  for_each_tunable(
      [&](const Tunable& tunable, auto member) { read(test[tunable.name], sampling.diffusion.*member); });
  return request;
}

struct Trace {
  std::vector<int32_t> tokens;
  std::vector<float> logits;             ///< Every row of every pass.
  std::map<size_t, RoutingLog> routing;  ///< By the first row of the pass that left it so.
};

class Subject {
 public:
  Subject(const TestDevice& device, const std::string& folder, bool quantise = false)
      : source_{.name = folder, .routing = std::make_shared<RoutingLog>()},
        model_(load_model(source_, {.device = device.device,
                                    .threads = 1,
                                    .kernels = device.kernels,
                                    .quantize_bits = quantise ? 4 : 0})) {}

  int vocabulary() const { return model_.info().vocabulary; }

  /// With a `leader`, each pass takes its experts, and goes on from its logits.
  Trace generate(const Json& test, const Trace* leader = nullptr) {
    RoutingLog& routing = *source_.routing = {};
    const auto follow_from = [&](size_t row) {
      if (leader != nullptr && leader->routing.contains(row))
        routing = {true, leader->routing.at(row).choices};
    };
    follow_from(0);
    Trace trace;
    Request request = request_for(test, source_.name);
    request.on_logits = [&](std::span<const int32_t> /*tokens*/, std::span<float> logits) {
      const size_t first = trace.logits.size();
      const size_t row = first / logits.size();
      trace.logits.insert(trace.logits.end(), logits.begin(), logits.end());
      if (leader == nullptr) {
        if (row == 0 || trace.routing.rbegin()->second.choices != routing.choices)
          trace.routing[row] = routing;
      } else if (first < leader->logits.size()) {
        std::copy_n(&leader->logits[first], logits.size(), logits.begin());
        follow_from(row + 1);
      }
    };
    for (const Token& token : model_.generate(request).tokens) trace.tokens.push_back(token.id);
    return trace;
  }

 private:
  ModelSource source_;
  Model model_;
};

class DiffusionFamilies : public testing::TestWithParam<std::string> {
 protected:
  static bool is_quantised() {
    return !read_json_file(GetParam() + "/config.json")["quantization"].is_null();
  }

  void expect_tuned_devices_to_follow(bool quantise, size_t most_cases) {
    Subject reference({"reference"}, GetParam(), quantise);
    const std::span all(cases_.as_object());
    const std::span cases = all.first(std::min(most_cases, all.size()));
    std::vector<Trace> leaders;
    for (const auto& [name, test] : cases) leaders.push_back(reference.generate(test));
    for (const TestDevice& device : test_devices()) {
      if (device.device == "reference") continue;
      Subject tuned(device, GetParam(), quantise);
      double worst = 0;
      for (size_t index = 0; index < cases.size(); ++index) {
        SCOPED_TRACE(testing::Message() << cases[index].first << " on " << testing::PrintToString(device));
        const Trace trace = tuned.generate(cases[index].second, &leaders[index]);
        EXPECT_EQ(trace.tokens, leaders[index].tokens);
        ASSERT_EQ(trace.logits.size(), leaders[index].logits.size());
        const double error = worst_row_error(trace.logits, leaders[index].logits, tuned.vocabulary());
        EXPECT_LE(error, device.bound(quantise || is_quantised()));
        worst = std::max(worst, error);
      }
      RecordProperty("error_on_" + device.device + "_" + device.kernels + (quantise ? "_in_four_bits" : ""),
                     testing::PrintToString(worst));
    }
  }

  Json cases_ = read_json_file(GetParam() + "/cases.json");
};

TEST_P(DiffusionFamilies, GiveTheOraclesTokensAndItsLogitsAtEveryStep) {
  const TestDevice device{"reference"};
  Subject subject(device, GetParam());
  const TensorMap golden = read_safetensors(GetParam() + "/golden.safetensors");
  const ptrdiff_t width = subject.vocabulary();
  double worst = 0;
  for (const auto& [name, test] : cases_.as_object()) {
    SCOPED_TRACE(name);
    const Trace trace = subject.generate(test);
    EXPECT_EQ(trace.tokens, tokens_in(test["tokens"]));
    ASSERT_EQ(std::ssize(trace.logits) / width, test["rows"].as_integer());
    std::vector<float> kept;
    for (const int32_t row : read_integers(golden.at(name + ".rows")))
      std::copy_n(trace.logits.begin() + row * width, width, std::back_inserter(kept));
    const double error = worst_row_error(kept, golden.at(name + ".logits").read_floats(), width);
    EXPECT_LE(error, device.bound(false));
    worst = std::max(worst, error);
  }
  RecordProperty("error", testing::PrintToString(worst));
}

TEST_P(DiffusionFamilies, HaveCasesInWhichEverySettingShows) {
  Subject subject({"cpu"}, GetParam());
  for (const auto& [name, test] : cases_.as_object()) {
    const Trace trace = subject.generate(test);
    for_each_tunable([&, &name = name, &test = test](const Tunable& tunable, auto /*member*/) {
      if (test[tunable.name].is_null() || test[tunable.name].is_string()) return;
      Json without = test;
      without.erase(tunable.name);
      EXPECT_FALSE(subject.generate(without).logits == trace.logits) << tunable.name << " in " << name;
    });
  }
}

TEST_P(DiffusionFamilies, MatchTheReferenceAtEveryStepOnTunedDevices) {
  expect_tuned_devices_to_follow(false, cases_.as_object().size());
  if (!is_quantised()) expect_tuned_devices_to_follow(true, 2);
}

INSTANTIATE_TEST_SUITE_P(Golden, DiffusionFamilies, testing::ValuesIn(diffusion_folders()),
                         [](const auto& test) {
                           return std::filesystem::path(test.param).filename().string();
                         });

}  // namespace
}  // namespace treadle
