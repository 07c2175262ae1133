#pragma once

#include "checkpoint/checkpoint.h"
#include "models/decoder.h"

// What Qwen3.5 lends to families that are built on it.

namespace treadle {

std::vector<Block> qwen3_5_blocks(const Config& config, const Decoder& decoder, CacheLayout& cache);

/// Hugging Face's norms multiply by 1 + weight, all but the delta net's own. MLX stores the sum.
void add_one_to_norms(Checkpoint& checkpoint);

}  // namespace treadle
