#pragma once

#include "models/decoder.h"

namespace treadle {

/// For the families that share Ministral 3's stack.
std::vector<Block> ministral3_blocks(const Config& config, const Decoder& decoder, CacheLayout& cache);

}  // namespace treadle
