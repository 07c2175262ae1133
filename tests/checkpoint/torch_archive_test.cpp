#include "checkpoint/torch_archive.h"

#include "checkpoint/edited_matrix.h"
#include "support/support.h"
#include "support/zip_files.h"
#include "treadle/error.h"

namespace treadle {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

const std::string kRealFile = "tests/models/speech/tiny_codec/official/codec.pth";

using pickled::dictionary, pickled::number, pickled::tensor, pickled::text;

class TorchArchive : public testing::Test {
 protected:
  StridedTensors read(const std::string& contents) const {
    write_file(path_, contents);
    return read_torch_archive(path_);
  }
  std::vector<float> values(const std::string& contents) const {
    return read_values(*as_matrix(read(contents).at("w")));
  }
  testing::AssertionResult refuses(const std::string& contents, std::string_view cause) const {
    return fails_with([&] { read(contents); }, {path_, cause});
  }
  testing::AssertionResult refuses_tensor(const std::string& value, std::string_view cause) const {
    return fails_with([&] { read(archive_of(dictionary("w", value))); }, {path_, "tensor 'w'", cause});
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "codec.pth";
};

TEST_F(TorchArchive, ListsWhatPyTorchWrote) {
  const StridedTensors tensors = read_torch_archive(kRealFile);
  EXPECT_EQ(tensors.at("decoder.model.1.block.1.conv.parametrizations.weight.original1").stored.shape,
            (Shape{32, 16, 16}));
  EXPECT_EQ(tensors.at("quantizer.pre_module.causal_mask").stored.type, "BOOL");
  const std::vector<float> turns = read_values(*as_matrix(tensors.at("quantizer.pre_module.freqs_cis")));
  EXPECT_NEAR(turns[8], 0.5403, 2e-3);  // cos(1)
}

TEST_F(TorchArchive, FollowsOffsetsAndStrides) {
  const auto view = [&](int offset, const Shape& shape, const Shape& strides) {
    return values(archive_of(dictionary("w", tensor(offset, shape, strides))));
  };
  EXPECT_EQ(view(2, {2, 3}, {3, 1}), (std::vector<float>{2, 3, 4, 5, 6, 7}));
  EXPECT_EQ(view(1, {3, 2}, {1, 3}), (std::vector<float>{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(view(1, {2, 1, 2}, {4, 99, 0}), (std::vector<float>{1, 1, 5, 5}));
  EXPECT_EQ(view(7, {}, {}), (std::vector<float>{7}));
}

TEST_F(TorchArchive, TakesZip64WrappersAndParameters) {
  const std::string plain = tensor(6, {2}, {1});
  const std::vector<float> expected = {6, 7};
  EXPECT_EQ(values(archive_of(dictionary("w", plain), {.wide = true})), expected);
  EXPECT_EQ(
      values(archive_of(dictionary("state_dict", dictionary("w", plain)) + text("step") + number(5) + "s")),
      expected);
  EXPECT_EQ(values(archive_of(dictionary("w", "ctorch._utils\n_rebuild_parameter\n" + plain + "\x88}\x87R"))),
            expected);
}

TEST_F(TorchArchive, CallsNothing) {
  const std::string witness = folder_ / "witness";
  const std::string call = "cos\nmkdir\n" + text(witness) + "\x85R";
  EXPECT_TRUE(refuses(archive_of(call), "os.mkdir"));
  EXPECT_TRUE(refuses_tensor(call, "os.mkdir"));
  EXPECT_FALSE(path_exists(witness));
}

TEST_F(TorchArchive, KeepsTensorsWithinTheirStorage) {
  EXPECT_TRUE(refuses_tensor(tensor(9, {1}, {1}), "starts beyond"));
  EXPECT_TRUE(refuses_tensor(tensor(3, {2, 3}, {3, 1}), "does not fit"));
  EXPECT_TRUE(refuses_tensor(tensor(0, {1 << 30}, {0}), "does not fit"));
  EXPECT_TRUE(refuses_tensor(tensor(0, {5}, {int64_t{1} << 62}), "does not fit"));
  EXPECT_TRUE(refuses_tensor(tensor(0, {int64_t{1} << 32, int64_t{1} << 32}, {0, 0}), "does not fit"));
  EXPECT_TRUE(refuses_tensor(tensor(4, {2}, {-1}), "-1"));
  EXPECT_TRUE(refuses_tensor(tensor(0, {2, 2}, {1}), "strides"));
  EXPECT_TRUE(refuses_tensor(tensor(0, {1}, {1}, "7"), "no entry 'a/data/7'"));
}

TEST_F(TorchArchive, NamesWhatIsWrongWithAFile) {
  std::string real = read_file(kRealFile);
  EXPECT_TRUE(refuses("", "not a ZIP"));
  EXPECT_TRUE(refuses("version 1 of a pointer", "Git LFS"));
  EXPECT_TRUE(refuses("\x80\x02}.", "before 1.6"));
  EXPECT_TRUE(refuses(real.substr(0, real.size() / 2), "cut off"));
  EXPECT_TRUE(refuses(real.replace(real.find("encoder"), 1, "E"), "checksum"));
  EXPECT_TRUE(refuses(zip_of({{"notes.txt", "hello"}}), "no data.pkl"));
  EXPECT_TRUE(refuses(zip_of({{"a/data.pkl", "}."}, {"a/byteorder", "big"}}), "little-endian"));
  EXPECT_TRUE(refuses(archive_of("}", {.method = 8}), "compressed"));
  EXPECT_TRUE(refuses(archive_of("]"), "dictionary"));
  EXPECT_TRUE(refuses(archive_of("R"), "has not made"));
  EXPECT_TRUE(refuses(archive_of("h\x07"), "object 7"));
  EXPECT_TRUE(refuses(archive_of("i"), "opcode 0x69"));
  EXPECT_TRUE(refuses(archive_of("X\xff\xff\xff\x7f"), "cut off"));
}

TEST_F(TorchArchive, BoundsItsWork) {
  EXPECT_TRUE(refuses(archive_of(std::string(2'000'000, '}')), "opcodes"));
  EXPECT_TRUE(refuses(archive_of(std::string(17 << 20, '}')), "limit"));
  EXPECT_TRUE(refuses(archive_of(dictionary(std::string(1000, 'w'), tensor(0, {}, {}))), "limit"));
  EXPECT_TRUE(read(archive_of(dictionary("deep", ")" + std::string(900'000, '\x85')))).empty());
  EXPECT_TRUE(read(archive_of("}q\1" + text("state_dict") + "h\1s")).empty());
}

TEST_F(TorchArchive, AnyDamagedByteGivesAnErrorOrTensorsThatCanBeRead) {
  const std::string sound = archive_of(dictionary("w", tensor(1, {3, 2}, {1, 3})), {.wide = true});
  int refused = 0;
  for (size_t at = 0; at < sound.size(); ++at) {
    EXPECT_THROW(read(sound.substr(0, at)), Error) << at;
    for (const int flipped : {0x01, 0x20, 0xff}) {
      std::string damaged = sound;
      damaged[at] = static_cast<char>(damaged[at] ^ flipped);
      try {
        for (const auto& [name, found] : read(damaged))
          EXPECT_LE(read_values(*as_matrix(found)).size(), damaged.size());
      } catch (const Error& error) {
        EXPECT_NE(std::string_view(error.what()).find(path_), std::string_view::npos) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace treadle
