#include "treadle/speech.h"

#include <algorithm>
#include <cmath>

#include "api/model_state.h"
#include "checkpoint/safetensors.h"
#include "media/audio_writer.h"
#include "models/speech/codec.h"
#include "support/devices.h"

namespace treadle {
namespace {

constexpr const char* kFolder = "tests/models/speech/fish_omni_small";
constexpr size_t kCodes = 10;

template <typename Values>
Values golden(const char* name) {
  const StoredTensor tensor = read_safetensors(std::string(kFolder) + "/golden.safetensors").at(name);
  Values values(tensor.bytes / sizeof(typename Values::value_type), {});
  tensor.read(0, values.data(), tensor.bytes);
  return values;
}

using Codes = std::vector<int32_t>;

SpeechRequest golden_request(int frames = 24) {
  return {.text = golden<std::string>("text"),
          .voices = {{.transcript = golden<std::string>("transcript"), .codes = golden<Codes>("reference")}},
          .seed = 1,
          .max_frames = frames,
          .min_frames = frames};
}

std::vector<float> forced_logits(Model model, SpeechRequest request = golden_request()) {
  std::vector<float> all;
  request.forced_codes = golden<Codes>("frames");
  request.on_logits = [&](int, std::span<const float> logits) {
    all.insert(all.end(), logits.begin(), logits.end());
  };
  EXPECT_EQ(model.speak(request).codes, request.forced_codes);
  return all;
}

/// Over every head of every frame.
double worst_head_error(std::span<const float> actual, std::span<const float> expected) {
  constexpr size_t kValues = 96;
  EXPECT_EQ(actual.size(), expected.size());
  double worst = 0;
  for (size_t first = 0, head = 0; first < actual.size(); ++head) {
    const size_t count = kValues + (head % kCodes == 0 ? 1 : 0);
    worst =
        std::max(worst, worst_row_error(actual.subspan(first, count), expected.subspan(first, count), count));
    first += count;
  }
  return worst;
}

class SpeechOnDevice : public testing::TestWithParam<TestDevice> {
 protected:
  static LoadOptions options(LoadOptions given = {}) {
    given.device = GetParam().device;
    given.kernels = GetParam().kernels;
    given.threads = 1;
    return given;
  }

  /// Has the reference back end choose the experts.
  static std::pair<std::vector<float>, std::vector<float>> with_reference(LoadOptions given) {
    const ModelSource source{.name = kFolder, .routing = std::make_shared<RoutingLog>()};
    const LoadOptions own = options(given);
    given.device = "reference";
    given.threads = 1;
    std::vector<float> expected = forced_logits(load_model(source, given));
    source.routing->replay = true;
    return {forced_logits(load_model(source, own)), expected};
  }
};

TEST_P(SpeechOnDevice, EveryHeadMatchesTheOracle) {
  const double error = worst_head_error(with_reference({}).first, golden<std::vector<float>>("logits"));
  EXPECT_LE(error, GetParam().bound(true));  // The experts are in FP8.
  RecordProperty("error", testing::PrintToString(error));
}

TEST_P(SpeechOnDevice, MatchesTheReferenceWhenQuantised) {
  const auto [actual, expected] = with_reference({.quantize_bits = 4, .quantize_group_size = 32});
  EXPECT_LE(worst_head_error(actual, expected), GetParam().bound(true));
  EXPECT_GT(worst_head_error(expected, golden<std::vector<float>>("logits")), 1e-3);
}

TEST_P(SpeechOnDevice, LogitsDoNotDependOnTheStepSize) {
  const std::vector<float> whole = forced_logits(Model::load(kFolder, options({.deterministic = true})));
  for (const int rows : {1, 7, 64})
    EXPECT_TRUE(forced_logits(Model::load(
                    kFolder, options({.deterministic = true, .prefill_step_size = rows}))) == whole)
        << rows;
}

TEST_P(SpeechOnDevice, AResetRepeatsARun) {
  Model model = Model::load(kFolder, options());
  SpeechRequest request = golden_request(40);
  const Speech first = model.speak(request);
  model.clear_cache();
  const Speech again = model.speak(request);
  EXPECT_EQ(first.end, SpeechEnd::length);
  EXPECT_EQ(first.samples.size(), 40 * 2048);
  EXPECT_TRUE(again.codes == first.codes && again.samples == first.samples);
  request.seed = 2;
  EXPECT_NE(model.speak(request).codes, first.codes);
}

TEST_P(SpeechOnDevice, StreamedSoundIsThatOfAllItsCodesAtOnce) {
  Model model = Model::load(kFolder, options({.deterministic = true}));
  std::vector<size_t> sizes;
  Speech all;
  model.speak({.text = std::string(700, 'a'), .seed = 3, .max_frames = 150}, [&](const Speech& piece) {
    sizes.push_back(piece.codes.size() / kCodes);
    all.samples.insert(all.samples.end(), piece.samples.begin(), piece.samples.end());
    all.codes.insert(all.codes.end(), piece.codes.begin(), piece.codes.end());
    return true;
  });
  EXPECT_EQ(sizes.front(), 1);
  EXPECT_LE(std::ranges::max(sizes), 12);

  const auto backend = GetParam().open(1, true);
  Codec codec(*open_codec(kFolder, Config(Json::object(), "")), *backend);
  const Buffer state = backend->allocate(codec.decoder_state_bytes());
  const Codec::Frames frames{state.data(), 0, static_cast<int>(all.codes.size() / kCodes), all.codes.data(),
                             true};
  EXPECT_TRUE(codec.decode({&frames, 1}).get() == all.samples);
}

TREADLE_ON_EVERY_DEVICE(SpeechOnDevice);

class Speaking : public testing::Test {
 protected:
  std::string complaint(const SpeechRequest& request) {
    try {
      model_.speak(request);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }

  static std::string tone(double seconds, float pitch = 0.1F) {
    std::vector<float> samples(static_cast<size_t>(seconds * 16'000));
    for (size_t index = 0; index < samples.size(); ++index)
      samples[index] = std::sin(pitch * static_cast<float>(index)) / 2;
    return encode_audio(samples, 16'000, AudioFormat::wav);
  }

  static Model load(LoadOptions options = {}) {
    options.device = "cpu";
    options.threads = 1;
    return Model::load(kFolder, options);
  }

  Model model_ = load();
};

TEST_F(Speaking, ThePromptIsTheOracles) {
  const SpeechRequest rows{.max_frames = 24, .prompt_rows = golden<Codes>("prompt")};
  EXPECT_TRUE(forced_logits(load(), rows) == forced_logits(load()));
}

TEST_F(Speaking, AVoiceComesFromTheCacheOnlyIfEveryCodeIsTheSame) {
  SpeechRequest request = golden_request(8);
  EXPECT_EQ(model_.speak(request).usage.cached_tokens, 0);
  request.text = "Something else.";
  const Speech cached = model_.speak(request);
  EXPECT_GT(cached.usage.cached_tokens, 17);
  EXPECT_EQ(cached.codes, load().speak(request).codes);

  request.tenant = "another";
  EXPECT_EQ(model_.speak(request).usage.cached_tokens, 0);
  request.voices[0].codes.back() ^= 1;
  EXPECT_EQ(model_.speak(request).usage.cached_tokens, 0);
}

TEST_F(Speaking, AClipStandsForItsCodes) {
  SpeechRequest request = golden_request(8);
  request.voices[0] = {"Ah.", tone(1)};
  const Speech from_clip = model_.speak(request);
  request.voices[0] = {.transcript = "Ah.", .codes = load().encode_speech(tone(1))};
  EXPECT_EQ(request.voices[0].codes.size(), 22 * kCodes);
  EXPECT_EQ(model_.speak(request).codes, from_clip.codes);
  EXPECT_NE(model_.encode_speech(tone(1, 0.3F)), request.voices[0].codes);
}

TEST_F(Speaking, AStallIsCutOffAndReported) {
  SpeechRequest request{.text = "Hi", .seed = 0, .min_frames = 10'000};
  const Speech stalled = model_.speak(request);
  EXPECT_EQ(stalled.end, SpeechEnd::stalled);
  EXPECT_EQ(stalled.stalled_parts, 1);
  EXPECT_EQ(stalled.usage.generated_tokens, 168);
  request.max_frames = 170;
  EXPECT_EQ(model_.speak(request).codes.size(), 170 * kCodes);
  model_ = load({.context_size = 64});
  const Speech short_of_room = model_.speak(request);
  EXPECT_EQ(short_of_room.end, SpeechEnd::length);
  EXPECT_EQ(short_of_room.usage.prompt_tokens + short_of_room.usage.generated_tokens, 64);
}

TEST_F(Speaking, LaterPartsFollowTheFirstAndTheLatest) {
  const std::string sentence = std::string(200, 'z') + ".";
  std::vector<Usage> at_start;
  const Speech speech =
      model_.speak({.text = sentence + sentence + sentence + sentence, .top_k = 0, .top_p = 1, .seed = 5},
                   [&](const Speech& piece) {
                     if (piece.finished_parts == std::ssize(at_start)) at_start.push_back(piece.usage);
                     return true;
                   });
  ASSERT_EQ(speech.end, SpeechEnd::stop);
  ASSERT_EQ(at_start.size(), 5);
  // Each earlier part adds its 200 tokens of text, and its frames.
  const auto prompt = [&](int part) {
    return at_start[part].prompt_tokens - (part > 0 ? at_start[part - 1].prompt_tokens : 0);
  };
  EXPECT_GT(prompt(1), prompt(0) + 200);
  EXPECT_GT(prompt(2), prompt(1) + 200);
  EXPECT_GT(prompt(3), prompt(1) + 200);
  EXPECT_LT(prompt(3), prompt(2) + 200);
  EXPECT_GT(speech.usage.cached_tokens, 3 * 200);
}

TEST_F(Speaking, CancellingFreesEverything) {
  model_.speak(golden_request(3));
  const size_t before = model_.stats().active_bytes;
  const Speech speech = model_.speak(golden_request(5000), [](const Speech&) { return false; });
  EXPECT_EQ(speech.end, SpeechEnd::cancelled);
  EXPECT_LT(speech.usage.generated_tokens, 5000);
  EXPECT_EQ(model_.stats().running, 0);
  model_.clear_cache();
  EXPECT_LT(model_.stats().active_bytes, 2 * before);
}

TEST_F(Speaking, NamesWhatIsWrong) {
  const auto with_voice = [&](Voice voice) {
    return complaint({.text = "Hi", .voices = {std::move(voice)}});
  };
  EXPECT_EQ(complaint({.text = " "}), "the text is blank");
  EXPECT_TRUE(complaint({.text = "Hi", .top_p = 2}).starts_with("top_p must"));
  EXPECT_TRUE(complaint({.text = "Hi", .max_frames = 0}).starts_with("max_frames must"));
  EXPECT_TRUE(
      complaint({.text = "Hi", .forced_codes = Codes(10, -1)}).starts_with("forced_codes has the code -1"));
  EXPECT_TRUE(with_voice({"", tone(1)}).starts_with("the transcript of reference 1 is missing"));
  EXPECT_TRUE(with_voice({"Ah", tone(61)}).starts_with("the clip of reference 1: it is too long, at 61.0 s"));
  EXPECT_TRUE(with_voice({"Ah", "not a sound"}).starts_with("the clip of reference 1: "));
  EXPECT_TRUE(with_voice({"Ah", "", Codes(10, 96)}).starts_with("the clip of reference 1 has the code 96"));
  EXPECT_TRUE(with_voice({"Ah", "", Codes(15)}).starts_with("the clip of reference 1 has 15 codes"));
  EXPECT_TRUE(with_voice({"Ah", "", Codes(20'000)}).starts_with("the clip of reference 1 is too long"));
  const std::vector<Voice> many(7, {"Ah", "", Codes(12'000)});
  EXPECT_TRUE(complaint({.text = "Hi", .voices = many}).starts_with("prompt is too long"));
}

TEST_F(Speaking, IsForSpeechModelsAndIsAllThatTheyDo) {
  EXPECT_THROW(model_.generate({.prompt = "Hi"}), Error);
  model_ = Model::load("tests/goldens/llama", {.device = "cpu", .threads = 1});
  EXPECT_NE(complaint({.text = "Hi"}).find("cannot speak"), std::string::npos);
}

}  // namespace
}  // namespace treadle
