#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "media/image.h"

namespace treadle {

/// An image file whose headers have been read. Its bytes must outlive it.
class ImageFile {
 public:
  struct Header {
    ImageSize size;         ///< As stored, before it is turned upright.
    std::string_view exif;  ///< Empty if the file has none, as is `xmp`.
    std::string_view xmp;
  };

  ImageFile() = default;
  ImageFile(const ImageFile&) = delete;
  ImageFile& operator=(const ImageFile&) = delete;
  virtual ~ImageFile() = default;

  virtual Header header() const = 0;
  /// Fills an image of the header's size, once.
  virtual void decode(Image& image) = 0;
};

std::unique_ptr<ImageFile> open_jpeg(std::string_view bytes);
std::unique_ptr<ImageFile> open_png(std::string_view bytes);
std::unique_ptr<ImageFile> open_webp(std::string_view bytes);

/// Fills an image from pixels of four bytes, whose last is their opacity.
void put_on_white(std::span<const uint8_t> rgba, Image& image);

}  // namespace treadle
