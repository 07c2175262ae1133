#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// Where rows see to the end of their block, their keys and values depend on more than the tokens so far.

namespace treadle {

/// As Job::keys, for the whole blocks among `tokens`, which begin with a block at the place `start`.
std::vector<int32_t> block_keys(std::span<const int32_t> tokens, int block_length, int start = 0);

/// What Job::cache_key gains.
std::string block_key_suffix(int block_length);

}  // namespace treadle
