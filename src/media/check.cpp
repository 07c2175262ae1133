#include "media/check.h"

#include "media/audio.h"
#include "media/image.h"

namespace treadle {

void check_headers(Media::Kind kind, std::string_view bytes, const MediaLimits& limits) {
  if (kind == Media::Kind::image) {
    image_size(bytes, limits);
  } else {
    audio_seconds(bytes, limits);
  }
}

}  // namespace treadle
