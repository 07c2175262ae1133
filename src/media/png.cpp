#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "core/error.h"
#include "media/byte_order.h"
#include "media/image_file.h"

namespace treadle {
namespace {

/// A reader whose failures become exceptions.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {});
    info = png_create_info_struct(png);
    if (!info) fail(ErrorKind::out_of_memory, "there is no memory to read a PNG image");
    png_set_read_fn(png, this, on_read);
  }
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  /// libpng leaves `calls` by a long jump, so it may hold nothing that has a destructor.
  template <typename Calls>
  void guard(const Calls& calls) {
    if (setjmp(png_jmpbuf(png)) != 0) fail("the PNG image is damaged: {}", cause_);
    calls();
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  static void on_error(png_structp png, const char* message) {
    auto& self = *static_cast<Reader*>(png_get_error_ptr(png));
    std::snprintf(self.cause_, sizeof self.cause_, "%s", message);
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, uint8_t* target, size_t count) {
    std::string_view& rest = static_cast<Reader*>(png_get_io_ptr(png))->rest_;
    if (rest.size() < count) png_error(png, "it is cut short");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(target), count));
  }

  std::string_view rest_;
  char cause_[200]{};
};

/// The start of a compressed text, which as a whole could be of any size.
std::string inflate_start(std::string_view packed) {
  constexpr size_t kMostBytes = 1 << 18;
  std::string text(kMostBytes, '\0');
  uLongf size = text.size();
  const int status = uncompress(reinterpret_cast<Bytef*>(text.data()), &size,
                                reinterpret_cast<const Bytef*>(packed.data()), packed.size());
  text.resize(status == Z_OK || status == Z_BUF_ERROR ? size : 0);
  return text;
}

/// ImageMagick writes metadata as text: an empty line, a name, a length, and then lines of hexadecimal.
std::string bytes_of_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string bytes;
  for (size_t at = text.find_first_not_of('\n'); at < text.size() && at + 2 <= text.size();
       at = text.find_first_not_of('\n', at + 2)) {
    uint8_t byte = 0;
    std::from_chars(text.data() + at, text.data() + at + 2, byte, 16);
    bytes.push_back(static_cast<char>(byte));
  }
  return bytes;
}

class PngFile : public ImageFile {
 public:
  explicit PngFile(std::string_view bytes)
      : bytes_(bytes), exif_(read_exif()), xmp_(text("XML:com.adobe.xmp")), reader_(bytes) {
    reader_.guard([&] {
      // Skips all but pixels, palette and transparency: compressed text can unpack to any size.
      png_set_keep_unknown_chunks(reader_.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(reader_.png, reader_.info);
    });
  }

  Header header() const override {
    return {.size = {static_cast<int>(png_get_image_width(reader_.png, reader_.info)),
                     static_cast<int>(png_get_image_height(reader_.png, reader_.info))},
            .exif = exif_,
            .xmp = xmp_};
  }

  void decode(Image& image) override {
    png_structp png = reader_.png;
    reader_.guard([&] {
      png_set_expand(png);
      png_set_strip_16(png);
      png_set_gray_to_rgb(png);
      png_set_interlace_handling(png);
      png_read_update_info(png, reader_.info);
    });
    const size_t row_bytes = png_get_rowbytes(png, reader_.info);
    const bool has_alpha = row_bytes != image.row_bytes();
    std::vector<uint8_t> rgba(has_alpha ? row_bytes * image.height : 0);
    std::vector<uint8_t*> rows(image.height);
    for (int y = 0; y < image.height; ++y) rows[y] = has_alpha ? &rgba[y * row_bytes] : image.row(y);
    reader_.guard([&] {
      png_read_image(png, rows.data());
      png_read_end(png, nullptr);
    });
    if (has_alpha) put_on_white(rgba, image);
  }

 private:
  /// Metadata may follow the pixels, where libpng would reach them only by decoding.
  std::string_view chunk(std::string_view type, std::string_view start = {}) const {
    constexpr size_t kSignature = 8;
    constexpr size_t kFraming = 12;  // The length and the type before the data, and a checksum after.
    for (size_t at = kSignature; at + kFraming <= bytes_.size();) {
      const size_t length = read_number(bytes_, at, 4, ByteOrder::big);
      const std::string_view data = bytes_.substr(at + 8, length);
      if (bytes_.substr(at + 4, 4) == type && data.starts_with(start)) return data;
      at += kFraming + length;
    }
    return {};
  }

  /// From any of the three kinds of text chunk.
  std::string text(std::string_view key) const {
    const auto after = [](std::string_view data, size_t count) {
      return data.substr(std::min(count, data.size()));
    };
    // A zero ends the key, and in a compressed chunk a byte for the method follows.
    if (const std::string_view plain = chunk("tEXt", key); !plain.empty())
      return std::string(after(plain, key.size() + 1));
    if (const std::string_view packed = chunk("zTXt", key); !packed.empty())
      return inflate_start(after(packed, key.size() + 2));
    // Here a flag, the method, a language and a translated key come first.
    const std::string_view fields = after(chunk("iTXt", key), key.size() + 1);
    std::string_view content = after(fields, 2);
    for (int field = 0; field < 2; ++field) content = after(content, content.find('\0') + 1);
    return fields.starts_with('\1') ? inflate_start(content) : std::string(content);
  }

  std::string read_exif() const {
    const std::string_view exif = chunk("eXIf");
    return exif.empty() ? bytes_of_profile(text("Raw profile type exif")) : std::string(exif);
  }

  std::string_view bytes_;
  std::string exif_;
  std::string xmp_;
  Reader reader_;
};

}  // namespace

std::unique_ptr<ImageFile> open_png(std::string_view bytes) {
  return std::make_unique<PngFile>(bytes);
}

}  // namespace treadle
