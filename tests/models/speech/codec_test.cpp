#include "models/speech/codec.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/planning_backend.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_archive.h"
#include "support/devices.h"
#include "support/support.h"

namespace treadle {
namespace {

const std::string kFolder = "tests/models/speech/tiny_codec";
constexpr int kFrameCodes = 10;
constexpr int kFrameSamples = 2048;

Config model_with(std::string_view codec_config) {
  return {Json::object({{"codec_config", Json::parse(codec_config, "the test")}}), "config.json"};
}

std::shared_ptr<const CodecWeights> official() {
  return open_codec(kFolder + "/official", model_with("{}"));
}

template <typename T>
std::vector<T> golden(const std::string& name) {
  const StoredTensor tensor = read_safetensors(kFolder + "/golden.safetensors").at(name);
  std::vector<T> values(tensor.bytes / sizeof(T));
  tensor.read(0, values.data(), tensor.bytes);
  return values;
}

std::vector<float> golden_clip() {
  const auto pattern = golden<float>("pattern");
  std::vector<float> clip(golden<int32_t>("clip_samples")[0]);
  for (size_t i = 0; i < clip.size(); ++i) clip[i] = pattern[i % pattern.size()];
  return clip;
}

/// The share of frames in which every code is the same.
double agreement(const std::vector<int32_t>& actual, const std::vector<int32_t>& expected) {
  if (actual.size() != expected.size()) return 0;
  double same = 0;
  for (size_t i = 0; i < actual.size(); i += kFrameCodes)
    same += std::equal(&actual[i], &actual[i] + kFrameCodes, &expected[i]);
  return same * kFrameCodes / static_cast<double>(actual.size());
}

/// Copies the official codec to a safetensors file, as mlx-audio does, after `edit` has had its say on each
/// tensor.
void save_as_safetensors(const std::string& path,
                         const std::function<void(SafetensorsWriter::Entry&)>& edit) {
  const StridedTensors tensors = read_torch_archive(kFolder + "/official/codec.pth");
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [name, tensor] : tensors)
    edit(entries.emplace_back(SafetensorsWriter::Entry{name, tensor.stored.type, tensor.stored.shape}));
  const SafetensorsWriter writer(path, entries);
  for (auto entry = entries.begin(); const auto& [name, tensor] : tensors) {
    std::vector<char> bytes(entry->bytes());
    tensor.stored.read(0, bytes.data(), bytes.size());
    writer.write(entry++->name, 0, bytes.data(), bytes.size());
  }
}

/// A codec on a back end of its own.
class TestCodec {
 public:
  TestCodec(const CodecWeights& weights, std::unique_ptr<Backend> device)
      : backend(std::move(device)), data(*backend), codec(weights, *backend) {}

  /// Its bits are those of NaNs.
  void* new_state(size_t bytes) { return data.put(std::vector<uint8_t>(bytes, 0xff)); }

  std::vector<float> decode(int first_frame, int count) {
    const Codec::Frames stream{new_state(codec.decoder_state_bytes()), 0, count,
                               &codes[first_frame * kFrameCodes], true};
    return codec.decode({&stream, 1}).get();
  }

  double decoding_error() {
    const std::vector<float> all = decode(0, static_cast<int>(codes.size()) / kFrameCodes);
    std::vector<float> kept;
    for (const int frame : golden<int32_t>("kept_frames"))
      std::copy_n(&all.at(frame * kFrameSamples), kFrameSamples, std::back_inserter(kept));
    return worst_row_error(kept, golden<float>("samples"), kFrameSamples);
  }

  std::vector<int32_t> encode_clip() {
    return codec.encode(new_state(codec.encoder_state_bytes()), 0, golden_clip()).get();
  }

  std::unique_ptr<Backend> backend;
  DeviceData data;
  Codec codec;
  const std::vector<int32_t> codes = golden<int32_t>("codes");
};

class SpeechCodec : public testing::TestWithParam<TestDevice> {};

TEST_P(SpeechCodec, DecodesAsItsOracleDoes) {
  const double error = TestCodec(*official(), GetParam().open(1)).decoding_error();
  EXPECT_LE(error, GetParam().bound(false));
  RecordProperty("error", testing::PrintToString(error));
}

TEST_P(SpeechCodec, EncodesAsItsOracleDoes) {
  const double same =
      agreement(TestCodec(*official(), GetParam().open(1)).encode_clip(), golden<int32_t>("clip_codes"));
  // Rounding flips near ties, and one flip changes the rest of its frame. A wrong layer leaves hardly a
  // frame.
  EXPECT_GE(same, GetParam().device == "reference" ? 1 : 0.7);
  RecordProperty("agreement", testing::PrintToString(same));
}

TEST_P(SpeechCodec, StreamsInABatchGiveTheBitsOfWholeClips) {
  TestCodec test(*official(), GetParam().open(2, true));
  const int32_t* on_device = test.data.put(test.codes);
  const std::vector<std::vector<int>> counts = {{1, 0, 3},   {1, 1, 0}, {0, 1, 17},
                                                {140, 2, 1}, {1, 5, 1}, {5, 0, 0}};
  std::vector<Codec::Frames> streams;
  for (int index = 0; index < 3; ++index) {
    const int32_t* codes = index == 1 ? on_device : test.codes.data();
    streams.push_back(
        {test.new_state(test.codec.decoder_state_bytes()), 0, 0, codes + index * kFrameCodes, index != 1});
  }
  std::vector<Pending<float>> queued;
  for (const std::vector<int>& call : counts) {
    std::vector<Codec::Frames> batch;
    for (int index = 0; index < 3; ++index) {
      if (call[index] > 0) batch.emplace_back(streams[index]).count = call[index];
      streams[index].past += call[index];
      streams[index].codes += call[index] * kFrameCodes;
    }
    queued.push_back(test.codec.decode(batch));
  }

  std::vector<float> streamed[3];
  for (size_t call = 0; call < counts.size(); ++call) {
    const std::vector<float> samples = queued[call].get();
    const float* next = samples.data();
    for (int index = 0; index < 3; ++index) {
      const int count = counts[call][index] * kFrameSamples;
      std::copy_n(std::exchange(next, next + count), count, std::back_inserter(streamed[index]));
    }
  }
  for (int index = 0; index < 3; ++index)
    EXPECT_TRUE(streamed[index] == test.decode(index, streams[index].past)) << index;
}

TEST_P(SpeechCodec, EncodesPiecesAsItDoesTheWholeClip) {
  TestCodec test(*official(), GetParam().open(2, true));
  void* state = test.new_state(test.codec.encoder_state_bytes());
  const std::vector<float> clip = golden_clip();
  std::vector<int32_t> codes;
  size_t done = 0;
  for (const size_t frames : {1, 2, 130, 1, 1000}) {
    const auto piece = std::span(clip).subspan(done, std::min(frames * kFrameSamples, clip.size() - done));
    std::ranges::copy(test.codec.encode(state, static_cast<int>(done / kFrameSamples), piece).get(),
                      std::back_inserter(codes));
    done += piece.size();
  }
  EXPECT_TRUE(codes == test.encode_clip());
}

TEST_P(SpeechCodec, StaysWithinItsScratchHoweverLongAStreamIs) {
  TestCodec test(*official(), GetParam().open(1));
  void* state = test.new_state(std::max(test.codec.decoder_state_bytes(), test.codec.encoder_state_bytes()));
  const size_t loaded = test.backend->allocated_bytes();
  test.backend->reset_peak();
  test.codec.encode(state, 0, golden_clip());
  // Once every slot of the state is filled, the stream leaps to where its count of samples overflows an int.
  for (const int past : {0, 150, 2'000'000}) {
    const Codec::Frames stream{state, past, 150, test.codes.data(), true};
    const std::vector<float> samples = test.codec.decode({&stream, 1}).get();
    EXPECT_TRUE(std::ranges::all_of(samples, [](float sample) { return std::abs(sample) <= 1; }));
  }
  EXPECT_LE(test.backend->peak_bytes() - loaded, test.codec.scratch_bytes());
}

TREADLE_ON_EVERY_DEVICE(SpeechCodec);

std::unique_ptr<Backend> reference() {
  return open_backend("reference", {.threads = 1});
}

TEST(CodecFiles, DramaLayoutIsTheSameCodecInHalfPrecision) {
  TestCodec test(*open_codec(kFolder + "/drama", model_with(R"({"head_dim": 8})")), reference());
  EXPECT_LE(test.decoding_error(), 3e-3);
  EXPECT_GE(agreement(test.encode_clip(), golden<int32_t>("clip_codes")), 0.9);
}

TEST(CodecFiles, OfficialNamesMayHaveAPrefixAndComeInSafetensors) {
  const TemporaryFolder folder;
  save_as_safetensors(folder / "codec.safetensors", [](auto& entry) { entry.name.insert(0, "generator."); });
  EXPECT_TRUE(TestCodec(*open_codec(folder.path(), model_with("{}")), reference()).decode(0, 2) ==
              TestCodec(*official(), reference()).decode(0, 2));
}

TEST(CodecFiles, EachSettingShowsInTheResults) {
  const auto with = [](const char* settings) {
    return open_codec(kFolder + "/official", model_with(settings));
  };
  for (const char* settings :
       {R"({"window_size": 127})", R"({"rope_base": 5000})", R"({"head_dim": 16})", R"({"norm_eps": 0.01})"})
    EXPECT_GT(TestCodec(*with(settings), reference()).decoding_error(), 1e-4) << settings;
  TestCodec test(*with(R"({"encoder_window_size": 400, "sample_rate": 16000})"), reference());
  EXPECT_LT(agreement(test.encode_clip(), golden<int32_t>("clip_codes")), 1);
  EXPECT_EQ(test.codec.shape().sample_rate, 16'000);
}

TEST(CodecFiles, FaultsAreNamed) {
  const auto backend = reference();
  const auto load = [&](const std::string& path, const char* settings = "{}") {
    return [=, &backend] { const Codec codec(*open_codec(path, model_with(settings)), *backend); };
  };
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with(load(folder.path()), {"codec.pth is missing"}));
  EXPECT_TRUE(fails_with(load(kFolder + "/drama"), {"post.l0.wo", "head_dim"}));
  EXPECT_TRUE(fails_with(load(kFolder + "/official", R"({"head_dim": 4})"), {"head_dim", "multiple of 8"}));
  EXPECT_TRUE(fails_with(load(kFolder + "/official", R"({"window_size": 0})"), {"window_size"}));

  for (const std::string name : {"decoder.model.2.block.3.block.2.alpha",
                                 "encoder.block.3.block.4.conv.parametrizations.weight.original1",
                                 "quantizer.post_module.layers.1.feed_forward.w3.weight",
                                 "quantizer.quantizer.quantizers.4.out_proj.weight_v"}) {
    save_as_safetensors(folder / "codec.safetensors",
                        [&](auto& entry) { entry.name += entry.name == name ? "s" : ""; });
    EXPECT_TRUE(fails_with(load(folder.path()), {name, "is missing"}));
    save_as_safetensors(folder / "codec.safetensors", [&](auto& entry) {
      if (entry.name == name) --entry.shape[1];
    });
    EXPECT_TRUE(fails_with(load(folder.path()), {"codec.safetensors", name}));
  }
}

TEST(CodecFiles, TheRandomCodecHasThePublishedShape) {
  const auto backend = open_backend("cpu", {.threads = 1});
  PlanningBackend planner(*backend);
  const Codec codec(*random_codec(), planner);
  EXPECT_EQ(codec.shape().sample_rate, 44'100);
  EXPECT_EQ(codec.shape().frame_samples, 2048);
  EXPECT_EQ(codec.shape().codebook_sizes,
            (std::vector{4096, 1024, 1024, 1024, 1024, 1024, 1024, 1024, 1024, 1024}));
  const double table = 13'312 * 1024;
  EXPECT_NEAR(static_cast<double>(codec.parameters()) - table, 391e6, 1e6);
}

}  // namespace
}  // namespace treadle
