// Images and sounds: our own reading of their types, headers, tags and orientation, and our use of the
// decoders.

#include <cmath>

#include "core/file.h"
#include "fuzz/harness/target.h"
#include "media/audio.h"
#include "media/audio_writer.h"
#include "media/file_type.h"
#include "media/image.h"
#include "treadle/error.h"

namespace treadle::fuzz {
namespace {

constexpr MediaLimits kLimits{.pixels = 1 << 18, .seconds = 2};

bool is_image(std::string_view bytes) {
  try {
    image_type(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void run(std::string_view input) {
  if (is_image(input)) {
    const ImageSize stated = image_size(input, kLimits);
    const Image image = decode_image(input, kLimits);
    require(stated == ImageSize{image.width, image.height}, "an image has the size that its header states");
    require(!image.pixels.empty() && int64_t{image.width} * image.height <= kLimits.pixels,
            "an image is within the limit");
  } else {
    const Audio audio = decode_audio(input, kLimits);
    require(!audio.samples.empty() && audio.seconds() <= kLimits.seconds, "a clip is within the limit");
  }
}

std::vector<std::string> seeds() {
  std::vector<std::string> all = {read_file("tests/media_goldens/gemma4/image2.png")};
  for (const std::string& path : find_files("tests/media/files")) all.push_back(read_file(path));
  std::vector<float> tone(1200);
  for (size_t index = 0; index < tone.size(); ++index)
    tone[index] = std::sin(0.1F * static_cast<float>(index)) / 2;
  for (const AudioFormat format : {AudioFormat::wav, AudioFormat::flac, AudioFormat::opus, AudioFormat::mp3})
    all.push_back(encode_audio(tone, 16000, format));
  all.push_back(std::string("ID3\4\0\0\0\0\0\2ab", 12) + all.back() + "TAG" + std::string(125, ' '));
  return all;
}

const Registration kTarget(
    {"media", run, seeds,
     "RIFF RIFX RF64 WAVE WEBP VP8X VP8L ANIM EXIF XMP data ds64 fLaC OggS ID3 TAG APETAGEX Xing "
     "IHDR PLTE tRNS eXIf iTXt Exif II MM \x01\x12 tiff:Orientation=\" \xFF\xE1 \xFF\xC2 \xFF\xDA",
     1000});

}  // namespace
}  // namespace treadle::fuzz
