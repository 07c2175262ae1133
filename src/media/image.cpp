#include "media/image.h"

#include "media/file_type.h"
#include "media/image_file.h"
#include "media/orientation.h"

namespace treadle {
namespace {

std::unique_ptr<ImageFile> open_image(std::string_view bytes, const MediaLimits& limits) {
  check_media_bytes(bytes.size(), limits);
  const FileType type = image_type(bytes);
  auto file = type == FileType::jpeg  ? open_jpeg(bytes)
              : type == FileType::png ? open_png(bytes)
                                      : open_webp(bytes);
  const ImageSize size = file->header().size;
  check_pixels(size.width, size.height, limits);
  return file;
}

}  // namespace

void put_on_white(std::span<const uint8_t> rgba, Image& image) {
  uint8_t* target = image.pixels.data();
  for (size_t i = 0; i < rgba.size(); i += 4) {
    const unsigned opacity = rgba[i + 3];
    for (int channel = 0; channel < Image::kChannels; ++channel) {
      *target++ = (rgba[i + channel] * opacity + 255 * (255 - opacity) + 127) / 255;
    }
  }
}

Image decode_image(std::string_view bytes, const MediaLimits& limits) {
  const auto file = open_image(bytes, limits);
  const ImageFile::Header header = file->header();
  const Orientation orientation = Orientation::read(header.exif, header.xmp);
  Image image = Image::black(header.size.width, header.size.height);
  file->decode(image);
  return orientation.upright(std::move(image));
}

ImageSize image_size(std::string_view bytes, const MediaLimits& limits) {
  const auto file = open_image(bytes, limits);
  const ImageFile::Header header = file->header();
  return Orientation::read(header.exif, header.xmp).upright(header.size);
}

}  // namespace treadle
