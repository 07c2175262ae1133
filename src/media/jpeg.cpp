#include <csetjmp>
#include <cstdio>
// libjpeg's headers need <cstdio> first, and must come in this order.
#include <jpeglib.h>
//
#include <jerror.h>

#include "core/error.h"
#include "media/image_file.h"

namespace treadle {
namespace {

/// A decompressor whose failures become exceptions.
class Decompressor {
 public:
  Decompressor() {
    state.err = jpeg_std_error(&errors_);
    state.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    guard([&] { jpeg_create_decompress(&state); });
    state.progress = &progress_;
  }
  ~Decompressor() { jpeg_destroy_decompress(&state); }

  /// libjpeg leaves `calls` by a long jump, so it may hold nothing that has a destructor.
  template <typename Calls>
  void guard(const Calls& calls) {
    if (setjmp(exit_) != 0) fail("the JPEG image is damaged or of an unsupported kind: {}", cause_);
    calls();
  }

  jpeg_decompress_struct state{};

 private:
  /// Each scan passes over the whole image and may take a few bytes, so a small file could take minutes.
  static constexpr int kMaxScans = 100;

  static Decompressor& of(j_common_ptr common) { return *static_cast<Decompressor*>(common->client_data); }

  static void on_error(j_common_ptr common) {
    common->err->format_message(common, of(common).cause_);
    std::longjmp(of(common).exit_, 1);
  }

  /// After most warnings libjpeg would make up the pixels that it lacks. The others are habits of cameras.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(common);
  }

  static void on_progress(j_common_ptr common) {
    Decompressor& self = of(common);
    if (self.state.input_scan_number <= kMaxScans) return;
    std::snprintf(self.cause_, sizeof self.cause_, "it has more than %d scans", kMaxScans);
    std::longjmp(self.exit_, 1);
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = on_progress};
  std::jmp_buf exit_{};
  char cause_[JMSG_LENGTH_MAX]{};
};

/// Inks are stored inverted, as Adobe's programs do it. Like Pillow, this uses no colour profile.
void inks_to_rgb(std::span<const uint8_t> inks, uint8_t* target) {
  for (size_t i = 0; i < inks.size(); i += 4) {
    for (int channel = 0; channel < Image::kChannels; ++channel) {
      *target++ = (inks[i + channel] * inks[i + 3] + 127) / 255;
    }
  }
}

class JpegFile : public ImageFile {
 public:
  explicit JpegFile(std::string_view bytes) {
    jpeg_.guard([&] {
      jpeg_mem_src(&jpeg_.state, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      jpeg_save_markers(&jpeg_.state, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&jpeg_.state, TRUE);
    });
  }

  Header header() const override {
    return {.size = {static_cast<int>(jpeg_.state.image_width), static_cast<int>(jpeg_.state.image_height)},
            .exif = metadata("Exif"),
            .xmp = metadata("http://ns.adobe.com/xap/")};
  }

  void decode(Image& image) override {
    jpeg_decompress_struct& state = jpeg_.state;
    const bool has_inks = state.out_color_space == JCS_CMYK;
    if (!has_inks) state.out_color_space = JCS_RGB;
    std::vector<uint8_t> inks(has_inks ? 4 * image.width : 0);
    jpeg_.guard([&] {
      jpeg_start_decompress(&state);
      for (int y = 0; y < image.height; ++y) {
        uint8_t* row = has_inks ? inks.data() : image.row(y);
        jpeg_read_scanlines(&state, &row, 1);
        inks_to_rgb(inks, image.row(y));
      }
      jpeg_finish_decompress(&state);
    });
  }

 private:
  std::string_view metadata(std::string_view start) const {
    for (auto* marker = jpeg_.state.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(start)) return data;
    }
    return {};
  }

  Decompressor jpeg_;
};

}  // namespace

std::unique_ptr<ImageFile> open_jpeg(std::string_view bytes) {
  return std::make_unique<JpegFile>(bytes);
}

}  // namespace treadle
