#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "media/limits.h"

namespace treadle {

struct ImageSize {
  int width = 0;
  int height = 0;

  bool operator==(const ImageSize&) const = default;
};

/// Rows from the top, without padding, of three bytes a pixel: red, green and blue.
struct Image {
  static constexpr int kChannels = 3;

  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;

  static Image black(int width, int height) {
    return {width, height, std::vector<uint8_t>(size_t{kChannels} * width * height)};
  }

  size_t row_bytes() const { return size_t{kChannels} * width; }
  uint8_t* row(int y) { return pixels.data() + y * row_bytes(); }
  const uint8_t* row(int y) const { return pixels.data() + y * row_bytes(); }

  bool operator==(const Image&) const = default;
};

/// Decodes a JPEG, PNG or WebP file, turns it upright and puts whatever is transparent on white. A damaged
/// file is an error. Errors give the cause, and leave it to the caller to name the file.
Image decode_image(std::string_view bytes, const MediaLimits& limits = {});
/// The size that `decode_image` would give, from the headers alone.
ImageSize image_size(std::string_view bytes, const MediaLimits& limits = {});

/// The values are Pillow's, which `resample` holds in a processor's config.
enum class ResizeFilter { lanczos = 1, bilinear = 2, bicubic = 3 };

/// Gives the same bytes as Pillow's Image.resize.
Image resize(const Image& image, int width, int height, ResizeFilter filter);

}  // namespace treadle
