#include "engine/diffusion/block_keys.h"

#include "backend/batch.h"
#include "core/philox.h"

namespace treadle {

std::vector<int32_t> block_keys(std::span<const int32_t> tokens, int block_length, int start) {
  std::vector<int32_t> keys(tokens.begin(), tokens.end() - std::ssize(tokens) % block_length);
  for (int first = 0; first < std::ssize(keys); first += block_length) {
    // The prefix tree tells pages apart by their own keys, so those before the block's last page stand for
    // all of it.
    const int last_page = (start + first + block_length - 1) / kPageTokens * kPageTokens - start;
    if (last_page <= first) continue;
    uint64_t digest = 0;
    for (const int32_t token : tokens.subspan(first, block_length)) digest = philox(digest, token, 0);
    for (int index = first; index < last_page; ++index)
      keys[index] = static_cast<int32_t>(philox(digest, start + index, 1)) | INT32_MIN;  // Unlike any token.
  }
  return keys;
}

std::string block_key_suffix(int block_length) {
  return "|blocks of " + std::to_string(block_length);
}

}  // namespace treadle
