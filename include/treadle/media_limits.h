#pragma once

#include <cstddef>
#include <cstdint>

namespace treadle {

/// What a request may bring in images and sounds. Each is checked before anything is decoded.
struct MediaLimits {
  int items = 100;                     ///< Images and clips in one request, in all of its turns.
  size_t bytes = size_t{32} << 20;     ///< Of one file.
  int64_t pixels = int64_t{64} << 20;  ///< Of one image, as it is stored.
  double seconds = 600;                ///< Of one clip.
};

}  // namespace treadle
