#include "media/orientation.h"

#include <cstring>
#include <optional>

#include "media/byte_order.h"

namespace treadle {
namespace {

std::optional<uint32_t> exif_code(std::string_view tiff) {
  constexpr size_t kEntryBytes = 12;
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr uint32_t kLongType = 4;
  while (tiff.size() >= 6 && tiff.starts_with("Exif")) tiff.remove_prefix(6);
  if (!tiff.starts_with("II") && !tiff.starts_with("MM")) return std::nullopt;
  const auto number = [&](size_t offset, size_t width) {
    return read_number(tiff, offset, width, tiff[0] == 'I' ? ByteOrder::little : ByteOrder::big);
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) == kOrientationTag)
      return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return std::nullopt;
}

uint32_t xmp_code(std::string_view xmp) {
  for (const std::string_view key : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(key);
    if (at != std::string_view::npos && at + key.size() < xmp.size()) return xmp[at + key.size()] - '0';
  }
  return 1;
}

}  // namespace

Orientation Orientation::read(std::string_view exif, std::string_view xmp) {
  const uint32_t code = exif_code(exif).value_or(xmp_code(xmp));
  return {.mirror_x = code == 2 || code == 3 || code == 7 || code == 8,
          .mirror_y = code == 3 || code == 4 || code == 6 || code == 7,
          .transpose = code >= 5 && code <= 8};
}

ImageSize Orientation::upright(ImageSize stored) const {
  return transpose ? ImageSize{stored.height, stored.width} : stored;
}

Image Orientation::upright(Image stored) const {
  if (!mirror_x && !mirror_y && !transpose) return stored;
  const ImageSize size = upright(ImageSize{stored.width, stored.height});
  Image image = Image::black(size.width, size.height);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const int column = transpose ? y : x;
      const int row = transpose ? x : y;
      const uint8_t* source = stored.row(mirror_y ? stored.height - 1 - row : row);
      std::memcpy(image.row(y) + Image::kChannels * x,
                  source + Image::kChannels * (mirror_x ? stored.width - 1 - column : column),
                  Image::kChannels);
    }
  }
  return image;
}

}  // namespace treadle
