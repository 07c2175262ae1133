#include <webp/decode.h>
#include <webp/demux.h>

#include "core/error.h"
#include "media/image_file.h"

namespace treadle {
namespace {

class WebpFile : public ImageFile {
 public:
  explicit WebpFile(std::string_view bytes)
      : data_{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()},
        chunks_(WebPDemux(&data_), WebPDemuxDelete) {
    if (!chunks_ || WebPGetFeatures(data_.bytes, data_.size, &features_) != VP8_STATUS_OK) {
      fail("the WebP image is damaged or cut short");
    }
    if (features_.has_animation) fail("the WebP image is animated; send its frames as still images");
  }

  Header header() const override {
    return {.size = {features_.width, features_.height}, .exif = chunk("EXIF"), .xmp = chunk("XMP ")};
  }

  void decode(Image& image) override {
    if (!features_.has_alpha) return decode_with(WebPDecodeRGBInto, image.pixels);
    std::vector<uint8_t> rgba(size_t{4} * image.width * image.height);
    decode_with(WebPDecodeRGBAInto, rgba);
    put_on_white(rgba, image);
  }

 private:
  void decode_with(decltype(WebPDecodeRGBInto) decoder, std::span<uint8_t> target) const {
    const auto row_bytes = static_cast<int>(target.size() / features_.height);
    if (!decoder(data_.bytes, data_.size, target.data(), target.size(), row_bytes)) {
      fail("the WebP image is damaged: its pixels cannot be decoded");
    }
  }

  std::string_view chunk(const char* type) const {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(chunks_.get(), type, 1, &found)) return {};
    const std::string_view data(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return data;
  }

  WebPData data_;
  std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks_;
  WebPBitstreamFeatures features_{};
};

}  // namespace

std::unique_ptr<ImageFile> open_webp(std::string_view bytes) {
  return std::make_unique<WebpFile>(bytes);
}

}  // namespace treadle
