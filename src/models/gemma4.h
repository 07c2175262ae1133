#pragma once

#include "models/decoder.h"

// What other families take over from Gemma 4.

namespace treadle {

Config complete_gemma4(const Config& given);

Vocabulary gemma4_vocabulary(const Config& config, const Decoder& decoder);

/// Without their layer scalars. `experts` names the module of a layer's experts.
std::vector<Block> gemma4_blocks(const Config& config, const Decoder& decoder, CacheLayout& cache,
                                 std::string_view experts);

}  // namespace treadle
