#include <filesystem>

#include "support/goldens.h"

namespace treadle {
namespace {

class Families : public testing::TestWithParam<std::tuple<TestDevice, std::string>> {
 protected:
  const TestDevice& device_ = std::get<0>(GetParam());
  const std::string& folder_ = std::get<1>(GetParam());
  Golden golden_{folder_};
  std::unique_ptr<Backend> backend_ = device_.open(0);
};

TEST_P(Families, MatchTheirOracleInPrefillAndDecode) {
  const TestModel model(*backend_, folder_);
  // The reference must find the oracle's experts by itself; a tuned back end is given the reference's.
  RoutingLog routing;
  const bool forced = device_.device != "reference" && model.loaded.parameters.has_experts;
  if (forced) {
    const auto reference = open_backend("reference");
    teacher_forced_logits(*reference, TestModel(*reference, folder_).loaded, golden_.tokens, {1000},
                          &routing);
    routing.replay = true;
  }
  for (const std::vector<int>& steps : {std::vector{1000}, {1}, {61, 1, 1, 5, 40, 16}}) {
    const std::vector<float> logits = golden_.kept(
        teacher_forced_logits(*backend_, model.loaded, golden_.tokens, steps, forced ? &routing : nullptr));
    const double error = worst_row_error(logits, golden_.logits, model.vocabulary());
    EXPECT_LE(error, device_.bound(model.quantised())) << "in steps of " << steps[0];
    RecordProperty("error_in_steps_of_" + std::to_string(steps[0]), testing::PrintToString(error));
  }
}

TEST_P(Families, MatchTheReferenceInFourBits) {
  const auto reference = open_backend("reference");
  const TestModel expected(*reference, folder_, Quantisation{});
  const TestModel actual(*backend_, folder_, Quantisation{});
  EXPECT_TRUE(actual.quantised());
  RoutingLog routing;
  const auto wanted = teacher_forced_logits(*reference, expected.loaded, golden_.tokens, {1000}, &routing);
  routing.replay = true;
  const auto got = teacher_forced_logits(*backend_, actual.loaded, golden_.tokens, {100, 1, 1, 8}, &routing);
  EXPECT_LE(worst_row_error(golden_.kept(got), golden_.kept(wanted), actual.vocabulary()),
            device_.bound(true));
}

TEST_P(Families, GiveTheSameBitsHoweverThePromptIsCut) {
  const auto backend = device_.open(3, true);
  const TestModel model(*backend, folder_);
  EXPECT_TRUE(teacher_forced_logits(*backend, model.loaded, golden_.tokens, {1000}) ==
              teacher_forced_logits(*backend, model.loaded, golden_.tokens, {1, 1, 37, 3, 1, 64}));
}

INSTANTIATE_TEST_SUITE_P(On, Families,
                         testing::Combine(testing::ValuesIn(test_devices()),
                                          testing::ValuesIn(golden_folders())),
                         [](const auto& test) {
                           const TestDevice& device = std::get<0>(test.param);
                           std::string folder = std::filesystem::path(std::get<1>(test.param)).filename();
                           std::ranges::replace_if(
                               folder, [](char letter) { return std::isalnum(letter) == 0; }, '_');
                           return device.device + "_" + device.kernels + "_" + folder;
                         });

}  // namespace
}  // namespace treadle
