#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/config.h"

namespace treadle {

/// What a checkpoint says about generating with it.
struct GenerationConfig {
  std::vector<int32_t> end_tokens;  ///< From config.json, at both levels, and generation_config.json.
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;

  static GenerationConfig read(const std::string& folder);
};

}  // namespace treadle
