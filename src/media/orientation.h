#pragma once

#include <string_view>

#include "media/image.h"

namespace treadle {

/// How stored pixels are to be shown: first mirrored, and then transposed.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  /// From EXIF data or, failing that, from XMP. Metadata that make no sense leave the image as it is stored.
  static Orientation read(std::string_view exif, std::string_view xmp);

  ImageSize upright(ImageSize stored) const;
  Image upright(Image stored) const;
};

}  // namespace treadle
