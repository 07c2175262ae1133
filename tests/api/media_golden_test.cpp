#include "api/model_state.h"
#include "support/conversation.h"
#include "support/goldens.h"

namespace treadle {
namespace {

std::vector<float> logits_of(const ModelSource& source, const LoadOptions& options) {
  std::vector<float> all;
  load_model(source, options)
      .generate({.prompt = read_conversation(source.name),
                 .max_tokens = 1,
                 .score_prompt = true,
                 .on_logits = [&](std::span<const int32_t> /*tokens*/, std::span<float> logits) {
                   all.insert(all.end(), logits.begin(), logits.end());
                 }});
  return all;
}

std::string folder_name(const std::string& folder) {
  return std::filesystem::path(folder).filename();
}

class MediaInputs : public testing::TestWithParam<std::string> {
 protected:
  const std::string& folder_ = GetParam();
  Chat chat_ = read_conversation(folder_);
};

TEST_P(MediaInputs, TakeTheTokensThatTransformersGivesThem) {
  EXPECT_EQ(Model::load(folder_, {.device = "cpu", .threads = 1}).tokenize(chat_), Golden(folder_).tokens);
}

TEST_P(MediaInputs, HaveThePixelsThatTransformersGivesThem) {
  const auto backend = open_backend("reference", {.threads = 1});
  const TestModel model(*backend, folder_);
  const TensorMap tensors = read_safetensors(folder_ + "/golden.safetensors");
  for (const Media& media : chat_.media) {
    if (media.kind != Media::Kind::image) continue;
    std::vector<Image> expected;
    for (auto stored = tensors.end();
         (stored = tensors.find(media.name + "." + std::to_string(expected.size()))) != tensors.end();) {
      const Shape& shape = stored->second.shape;
      Image& image =
          expected.emplace_back(Image::black(static_cast<int>(shape[1]), static_cast<int>(shape[0])));
      stored->second.read(0, image.pixels.data(), image.pixels.size());
    }
    EXPECT_TRUE(model.loaded.encoders.images->prepare(*media.bytes, {}).images == expected) << media.name;
  }
}

TEST_P(MediaInputs, HaveTheSoundFeaturesThatTransformersGivesThem) {
  const auto backend = open_backend("reference", {.threads = 1});
  const TestModel model(*backend, folder_);
  const TensorMap tensors = read_safetensors(folder_ + "/golden.safetensors");
  for (const Media& media : chat_.media) {
    if (media.kind != Media::Kind::audio) continue;
    const StoredTensor& expected = tensors.at(media.name);
    const EncoderInput input = model.loaded.encoders.audio->prepare(*media.bytes, {});
    ASSERT_EQ(input.sounds.size(), 1);
    ASSERT_EQ(input.sounds[0].size(), expected.bytes / sizeof(float));
    EXPECT_LE(worst_row_error(input.sounds[0], expected.read_floats(), expected.shape[1]), 1e-5)
        << media.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Of, MediaInputs, testing::ValuesIn(media_golden_folders()),
                         [](const auto& test) { return folder_name(test.param); });

class MediaFamilies : public testing::TestWithParam<std::tuple<TestDevice, std::string>> {
 protected:
  LoadOptions in_steps_of(int rows, bool deterministic = false) const {
    return {.device = device_.device,
            .threads = 1,
            .kernels = device_.kernels,
            .deterministic = deterministic,
            .prefill_step_size = rows};
  }

  const TestDevice& device_ = std::get<0>(GetParam());
  ModelSource source_{std::get<1>(GetParam())};
};

TEST_P(MediaFamilies, MatchTransformers) {
  const Golden golden(source_.name);
  // The reference must find the oracle's experts by itself; a tuned back end is given the reference's.
  if (device_.device != "reference") {
    source_.routing = std::make_shared<RoutingLog>();
    logits_of(source_, {.device = "reference", .threads = 1});
    source_.routing->replay = true;
  }
  for (const int rows : {1000, 37, 5}) {
    const std::vector<float> logits = golden.kept(logits_of(source_, in_steps_of(rows)));
    const double error = worst_row_error(logits, golden.logits, logits.size() / golden.rows.size());
    EXPECT_LE(error, device_.bound(false)) << "in steps of " << rows;
    RecordProperty("error_in_steps_of_" + std::to_string(rows), testing::PrintToString(error));
  }
}

TEST_P(MediaFamilies, MatchTheReferenceInFourBits) {
  const Golden golden(source_.name);
  source_.routing = std::make_shared<RoutingLog>();
  const std::vector<float> expected =
      golden.kept(logits_of(source_, {.device = "reference", .threads = 1, .quantize_bits = 4}));
  source_.routing->replay = true;
  for (const int rows : {1000, 5}) {
    LoadOptions options = in_steps_of(rows);
    options.quantize_bits = 4;
    const double error = worst_row_error(golden.kept(logits_of(source_, options)), expected,
                                         expected.size() / golden.rows.size());
    EXPECT_LE(error, device_.bound(true)) << "in steps of " << rows;
    RecordProperty("error_in_steps_of_" + std::to_string(rows), testing::PrintToString(error));
  }
}

TEST_P(MediaFamilies, GiveTheSameBitsHoweverTheWorkIsCut) {
  EXPECT_TRUE(logits_of(source_, in_steps_of(1000, true)) == logits_of(source_, in_steps_of(21, true)));
}

INSTANTIATE_TEST_SUITE_P(On, MediaFamilies,
                         testing::Combine(testing::ValuesIn(test_devices()),
                                          testing::ValuesIn(media_golden_folders())),
                         [](const auto& test) {
                           const TestDevice& device = std::get<0>(test.param);
                           return device.device + "_" + device.kernels + "_" +
                                  folder_name(std::get<1>(test.param));
                         });

}  // namespace
}  // namespace treadle
