#pragma once

#include <memory>

#include "layers/weights.h"

namespace treadle {

class Encoder;

/// A model's encoders. Each is null if it cannot take that kind of input.
struct Encoders {
  Parameters parameters;
  std::shared_ptr<const Encoder> images;
  std::shared_ptr<const Encoder> audio;
};

}  // namespace treadle
