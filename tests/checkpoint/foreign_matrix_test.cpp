#include <random>

#include "checkpoint/float_codes.h"
#include "checkpoint/stored_matrix.h"
#include "support/support.h"

namespace treadle {
namespace {

constexpr int kRows = 40;
constexpr int kCols = 192;
constexpr int kGroup = 64;
constexpr int kGroups = kCols / kGroup;

/// Where a format keeps the value for a row and a column or group: the index of a nibble or a scale.
using Place = int (*)(int row, int col);

struct Layout {
  const char* config;
  std::vector<SafetensorsWriter::Entry> tensors;  ///< Codes, zero points and scales.
  Place code;
  Place zero;
  Place scale;
  int zero_offset = 0;
};

int by_columns(int row, int col) {
  return col * kRows + row;
}

int in_awq_order(int row, int col) {
  return by_columns(row / 8 * 8 + row % 8 / 2 + row % 2 * 4, col);
}

std::vector<Layout> layouts() {
  return {{R"({"quant_method": "awq", "group_size": 64})",
           {{"m.qweight", "I32", {kCols, kRows / 8}},
            {"m.qzeros", "I32", {kGroups, kRows / 8}},
            {"m.scales", "F32", {kGroups, kRows}}},
           in_awq_order,
           in_awq_order,
           by_columns},
          {R"({"quant_method": "gptq", "group_size": 64})",
           {{"m.qweight", "I32", {kCols / 8, kRows}},
            {"m.qzeros", "I32", {kGroups, kRows / 8}},
            {"m.scales", "F32", {kGroups, kRows}}},
           [](int row, int col) { return by_columns(row, col / 8) * 8 + col % 8; },
           by_columns,
           by_columns,
           1},
          {R"({"quant_method": "compressed-tensors", "config_groups": {"all": {"weights":
               {"strategy": "group", "group_size": 64, "symmetric": false}}}})",
           {{"m.weight_packed", "I32", {kRows, kCols / 8}},
            {"m.weight_zero_point", "I32", {kRows / 8, kGroups}},
            {"m.weight_scale", "F32", {kRows, kGroups}}},
           [](int row, int col) { return row * kCols + col; },
           [](int row, int group) { return (row / 8 * kGroups + group) * 8 + row % 8; },
           [](int row, int group) { return row * kGroups + group; }}};
}

TEST(ForeignMatrix, SlicesMayStartAndEndInsideAWord) {
  std::mt19937 random(1);
  std::vector<uint8_t> codes(size_t{kRows} * kCols);
  std::vector<uint8_t> zeros(size_t{kRows} * kGroups);
  std::vector<float> scales(zeros.size());
  for (uint8_t& code : codes) code = random() % 16;
  for (uint8_t& zero : zeros) zero = random() % 15;
  for (float& scale : scales) scale = static_cast<float>(random() % 1000) / 64;

  for (const Layout& layout : layouts()) {
    SCOPED_TRACE(layout.config);
    const TemporaryFolder folder;
    write_file(folder / "config.json",
               Json::object({{"quantization_config", Json::parse(layout.config)}}).dump());
    const SafetensorsWriter writer(folder / "model.safetensors", layout.tensors);
    for (const auto& [index, nibbles] : {std::pair{0, codes}, {1, zeros}}) {
      std::vector<uint8_t> packed(nibbles.size() / 2);
      pack_codes(nibbles.data(), 4, static_cast<int>(nibbles.size()), packed.data());
      writer.write(layout.tensors[index].name, 0, packed.data(), packed.size());
    }
    writer.write(layout.tensors[2].name, 0, scales.data(), layout.tensors[2].bytes());

    const SharedSource source = stored_matrix(Checkpoint(folder.path()), "m", {kRows, kCols});
    for (const auto [first, count] : {RowRun{0, kRows}, {3, 2}, {7, 19}, {39, 1}, {0, kRows}}) {
      RowBlock block;
      source->read(first, count, block);
      std::vector<float> weights(kCols);
      for (int row = first; row < first + count; ++row) {
        block.decode_row(row - first, weights.data());
        for (int col = 0; col < kCols; ++col) {
          const int steps =
              codes[layout.code(row, col)] - zeros[layout.zero(row, col / kGroup)] - layout.zero_offset;
          ASSERT_EQ(weights[col], scales[layout.scale(row, col / kGroup)] * static_cast<float>(steps))
              << row << " " << col;
        }
      }
    }
  }
}

TEST(FloatCodes, RoundToTheNearestAndTiesToEven) {
  const auto check = [](auto encode, auto decode, int largest, int sign) {
    for (int code = 0; code < largest; ++code) {
      const float middle = (decode(code) + decode(code + 1)) / 2;
      EXPECT_EQ(encode(decode(code)), code);
      EXPECT_EQ(encode(middle * 0.999F), code);
      EXPECT_EQ(encode(middle), code + code % 2);
      EXPECT_EQ(encode(-middle * 1.001F), sign + code + 1);
    }
    EXPECT_EQ(encode(1e9F), largest);
  };
  check(float_to_e2m1, e2m1_to_float, 7, 8);
  check(float_to_e4m3, e4m3_to_float, 0x7E, 0x80);
}

}  // namespace
}  // namespace treadle
