#include "media/limits.h"

#include "core/error.h"

namespace treadle {

void check_media_count(size_t items, const MediaLimits& limits) {
  if (items > static_cast<size_t>(limits.items)) {
    fail("the request has more than {} images and clips (--max-media-items)", limits.items);
  }
}

void check_media_bytes(size_t bytes, const MediaLimits& limits) {
  if (bytes > limits.bytes) fail("the file is larger than {} bytes (--max-media-bytes)", limits.bytes);
}

void check_pixels(int64_t width, int64_t height, const MediaLimits& limits) {
  if (width * height > limits.pixels) {
    fail("the image is {}x{}, which is more than {} pixels (--max-image-pixels)", width, height,
         limits.pixels);
  }
}

void check_duration(double seconds, const MediaLimits& limits) {
  if (seconds > limits.seconds) {
    fail("the clip is longer than {} seconds (--max-audio-seconds)", limits.seconds);
  }
}

}  // namespace treadle
