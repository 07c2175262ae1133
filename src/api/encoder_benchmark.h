#pragma once

#include <string>

#include "treadle/options.h"

namespace treadle {

struct ImageTimes {
  std::string device;
  int tokens = 0;
  double prepare_seconds = 0;
  double encode_seconds = 0;  ///< From pixels in host memory, in pieces as the engine cuts them.
};

/// Gives the medians of the trials, which follow one that warms up.
ImageTimes time_image_encoder(const std::string& model_name, const LoadOptions& options,
                              const std::string& image_name, const std::string& image_bytes, int trials);

}  // namespace treadle
