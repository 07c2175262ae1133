#include "media/file_type.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "media/byte_order.h"

namespace treadle {
namespace {

using std::string_view_literals::operator""sv;

struct Signature {
  std::string_view start;  // A '?' stands for any byte.
  std::string_view description;
  std::optional<FileType> type;
};

// The first match counts.
constexpr Signature kSignatures[] = {
    {"\xFF\xD8\xFF", "a JPEG image", FileType::jpeg},
    {"\x89PNG\r\n\x1A\n", "a PNG image", FileType::png},
    {"RIFF????WEBP", "a WebP image", FileType::webp},
    {"RIFF????WAVE", "WAV audio", FileType::wav},
    {"RIFX????WAVE", "WAV audio", FileType::wav},
    {"RF64????WAVE", "WAV audio", FileType::wav},
    {"fLaC", "FLAC audio", FileType::flac},
    {"OggS", "Ogg audio", FileType::ogg},
    {"GIF8", "a GIF image"},
    {"BM????\0\0"sv, "a BMP image"},
    {"II*\0"sv, "a TIFF image"},
    {"MM\0*"sv, "a TIFF image"},
    {"????ftypavi", "an AVIF image"},
    {"????ftyphe", "a HEIC image"},
    {"????ftypmif1", "a HEIF image"},
    {"????ftypM4A", "M4A audio"},
    {"????ftyp", "an MP4 or QuickTime file"},
    {"????JXL ", "a JPEG XL image"},
    {"\xFF\x0A", "a JPEG XL image"},
    {"????jP  ", "a JPEG 2000 image"},
    {"8BPS", "a Photoshop image"},
    {"<svg", "an SVG image"},
    {"<?xml", "an SVG or XML document"},
    {"<!DOCTYPE", "an HTML document"},
    {"<!doctype", "an HTML document"},
    {"<html", "an HTML document"},
    {"%PDF", "a PDF document"},
    {"\x1A\x45\xDF\xA3", "a WebM or Matroska file"},
    {"RIFF????AVI ", "an AVI video"},
    {"FORM????AIF", "AIFF audio"},
    {"caff", "CAF audio"},
    {"#!AMR", "AMR audio"},
    {"\x30\x26\xB2\x75", "a Windows Media file"},
    {"\xFF\xF1", "AAC audio"},
    {"\xFF\xF9", "AAC audio"},
};

Signature identify(std::string_view file) {
  if (file.empty()) fail("the file is empty");
  const std::string_view bytes = after_id3(file);
  for (const Signature& signature : kSignatures) {
    const auto matches = [](char wanted, char byte) { return wanted == '?' || wanted == byte; };
    if (std::ranges::equal(signature.start, bytes.substr(0, signature.start.size()), matches))
      return signature;
  }
  // A frame of layer III starts with eleven ones, the version and 01. Zeros stand where a tag was erased.
  const size_t start = std::min(bytes.find_first_not_of('\0'), bytes.size());
  const bool frame = (read_number(bytes, start, 2, ByteOrder::big) & 0xFFE6) == 0xFFE2;
  if (frame || bytes.size() < file.size()) return {"", "MP3 audio", FileType::mp3};
  return {"", "of no known format"};
}

bool is_image(FileType type) {
  return type == FileType::jpeg || type == FileType::png || type == FileType::webp;
}

}  // namespace

std::string_view after_id3(std::string_view bytes) {
  constexpr size_t kHeader = 10;
  constexpr char kHasFooter = 0x10;
  while (bytes.size() >= kHeader && bytes.starts_with("ID3")) {
    size_t size = 0;
    for (const char digit : bytes.substr(6, 4)) size = size << 7 | (digit & 0x7F);
    if ((bytes[5] & kHasFooter) != 0) size += kHeader;
    bytes.remove_prefix(std::min(bytes.size(), kHeader + size));
  }
  return bytes;
}

FileType image_type(std::string_view bytes) {
  const Signature found = identify(bytes);
  if (found.type && is_image(*found.type)) return *found.type;
  fail("the file is {}, but an image must be JPEG, PNG or WebP", found.description);
}

FileType audio_type(std::string_view bytes) {
  const Signature found = identify(bytes);
  if (found.type && !is_image(*found.type)) return *found.type;
  fail("the file is {}, but audio must be WAV, FLAC, Ogg or MP3", found.description);
}

}  // namespace treadle
