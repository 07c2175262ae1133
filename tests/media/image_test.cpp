#include "media/image.h"

#include "core/error.h"
#include "core/file.h"
#include "support/support.h"

namespace treadle {
namespace {

using std::string_view_literals::operator""sv;

// Pillow wrote these. Upright, each is 32x16, with quarters of red and green above blue and white.
constexpr const char* kFiles[] = {"turned.jpg", "cmyk.jpg", "clear.png", "profile.png", "turned.webp"};

std::string file(const std::string& name) {
  return read_file("tests/media/files/" + name);
}

TEST(Image, ComesUprightAndOpaque) {
  constexpr int kQuarters[4][3] = {{200, 30, 30}, {30, 200, 30}, {30, 30, 200}, {255, 255, 255}};
  for (const char* name : kFiles) {
    SCOPED_TRACE(name);
    EXPECT_EQ(image_size(file(name)), (ImageSize{32, 16}));
    const Image image = decode_image(file(name));
    ASSERT_EQ(image.width, 32);
    ASSERT_EQ(image.height, 16);
    for (int y = 0; y < 16; ++y) {
      for (int i = 0; i < 32 * 3; ++i) {
        const int quarter = y / 8 * 2 + i / 48;
        const int colour = i % 3;
        ASSERT_NEAR(image.row(y)[i], kQuarters[quarter][colour], 2);
      }
    }
  }
}

TEST(Image, IsNeverPartial) {
  for (const char* name : kFiles) {
    const std::string bytes = file(name);
    for (size_t length = 12; length < bytes.size(); ++length) {
      EXPECT_TRUE(fails_with([&] { decode_image(bytes.substr(0, length)); }, {"damaged"})) << name << length;
    }
  }
}

TEST(Image, WithAChangedByteDecodesOrIsRefused) {
  for (const char* name : kFiles) {
    for (size_t at = 0; at < file(name).size(); ++at) {
      std::string bytes = file(name);
      bytes[at] = static_cast<char>(~bytes[at]);
      try {
        const Image image = decode_image(bytes, {.pixels = 10000});
        EXPECT_EQ(image_size(bytes), (ImageSize{image.width, image.height}));
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::invalid_input);
      }
    }
  }
}

TEST(Image, IsHeldToTheLimits) {
  for (const char* name : kFiles) {
    EXPECT_NO_THROW(decode_image(file(name), {.pixels = 512}));
    EXPECT_TRUE(
        fails_with([&] { decode_image(file(name), {.pixels = 511}); }, {"511", "--max-image-pixels"}));
    EXPECT_TRUE(fails_with([&] { image_size(file(name), {.bytes = 100}); }, {"--max-media-bytes"}));
  }
  std::string huge = file("cmyk.jpg");
  huge.replace(huge.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60");
  EXPECT_TRUE(fails_with([&] { decode_image(huge); }, {"60000x60000"}));
}

TEST(Image, OfAnotherFormatIsNamed) {
  EXPECT_TRUE(fails_with([] { decode_image(""); }, {"empty"}));
  EXPECT_TRUE(fails_with([] { decode_image("GIF89a"); }, {"GIF", "JPEG, PNG or WebP"}));
  EXPECT_TRUE(fails_with([] { decode_image("\0\0\0\030ftypheic"sv); }, {"HEIC"}));
  EXPECT_TRUE(fails_with([] { decode_image("RIFF....WAVE"); }, {"WAV audio"}));
  EXPECT_TRUE(fails_with([] { decode_image("Hello"); }, {"no known format"}));
}

/// Grey levels, along a row or down a column that is wider than a strip of the resizer.
Image stripes(const std::vector<uint8_t>& levels, bool across) {
  const auto count = static_cast<int>(levels.size());
  Image image = across ? Image::black(count, 37) : Image::black(37, count);
  for (int y = 0; y < image.height; ++y) {
    for (int i = 0; i < image.width * 3; ++i) image.row(y)[i] = levels[across ? i / 3 : y];
  }
  return image;
}

TEST(Resize, GivesPillowsLevels) {
  const std::pair<ResizeFilter, std::vector<uint8_t>> cases[] = {
      {ResizeFilter::bilinear, {109, 123, 91}}, {ResizeFilter::bilinear, {0, 146, 194, 40, 154, 119, 10}},
      {ResizeFilter::bicubic, {108, 135, 87}},  {ResizeFilter::bicubic, {0, 157, 217, 40, 169, 127, 0}},
      {ResizeFilter::lanczos, {105, 148, 81}},  {ResizeFilter::lanczos, {0, 163, 224, 40, 169, 134, 0}}};
  for (const auto& [filter, levels] : cases) {
    for (const bool across : {true, false}) {
      const Image wanted = stripes(levels, across);
      EXPECT_EQ(resize(stripes({0, 255, 40, 200, 10}, across), wanted.width, wanted.height, filter), wanted);
    }
  }
}

}  // namespace
}  // namespace treadle
