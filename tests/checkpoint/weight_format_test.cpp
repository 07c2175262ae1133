#include "checkpoint/matrix_source.h"
#include "support/support.h"

namespace treadle {
namespace {

TEST(AffineFormat, GivesMlxsBits) {
  struct Vector {
    int bits;
    uint32_t scale;
    std::vector<uint32_t> words;
  };
  const Vector vectors[] = {
      {2, 0xbf180000, {0xb1b16c6f, 0x5b1ad6c6}},
      {3, 0xbe980000, {0x4173152f, 0xca13b8a9, 0x2e609dc5}},
      {4, 0xbe071c72, {0x7ad158bf, 0xae259c03, 0xe269c047, 0x369d148b}},
      {5, 0xbd800000, {0x7835471f, 0xb9640775, 0x050fb748, 0x17f1593d, 0x3369b126}},
      {6, 0xbcf96f97, {0x46563c7f, 0x300e76be, 0xb7c21797, 0x67d4241f, 0x286ff8a6, 0x31ba7711}},
      {8,
       0xbbf96f97,
       {0x528cc5ff, 0x73ace619, 0x94cd0039, 0xb5ee215a, 0xd508427b, 0xf629639c, 0x104a83bd, 0x316ba4de}}};
  float weights[32];
  for (int i = 0; i < 32; ++i) weights[i] = static_cast<float>(7 * i % 32 - 12) / 16;
  for (const auto& [bits, scale, words] : vectors) {
    RowBlock block;
    block.reset(WeightFormat::affine(DType::f32, bits, 32), 1, 32);
    block.encode_row(0, weights);
    EXPECT_EQ(std::memcmp(block.values.data(), words.data(), words.size() * 4), 0) << bits;
    EXPECT_EQ(std::memcmp(block.scales.data(), &scale, 4), 0) << bits;
    float decoded[32];
    block.decode_row(0, decoded);
    // Putting zero on the grid can leave the far end up to a whole step beyond the last code.
    for (int i = 0; i < 32; ++i) EXPECT_NEAR(decoded[i], weights[i], -float_from_bits(scale));
  }
}

TEST(AffineFormat, RefusesWidthsThatMlxLacks) {
  EXPECT_TRUE(fails_with([] { WeightFormat::affine(DType::f16, 7, 64); }, {"bits", "7"}));
  EXPECT_TRUE(fails_with([] { WeightFormat::affine(DType::f16, 4, 48); }, {"group size", "48"}));
}

TEST(MatrixSource, SlicesEqualTheWhole) {
  const SharedSource dense = random_matrix(64, 96, WeightFormat::dense(DType::f16), 1, 1);
  const SharedSource packed = converted(dense, WeightFormat::affine(DType::f16, 5, 32));
  for (const SharedSource& source : {dense, packed, transposed(dense), with_scale_type(packed, DType::f32)}) {
    RowBlock whole;
    RowBlock slice;
    source->read(0, source->rows(), whole);
    source->read(17, 3, slice);
    std::vector<float> expected(source->cols());
    std::vector<float> actual(source->cols());
    whole.decode_row(19, expected.data());
    slice.decode_row(2, actual.data());
    EXPECT_EQ(actual, expected);
  }
}

}  // namespace
}  // namespace treadle
