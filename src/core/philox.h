#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define TREADLE_HOST_DEVICE __host__ __device__
#else
#define TREADLE_HOST_DEVICE
#endif

namespace treadle {

/// The first two words of Philox4x32-10 (Salmon et al., 2011) with the counter (position, stream, third, 0).
/// A draw is a pure function of its arguments, so it cannot depend on what else is in the batch.
TREADLE_HOST_DEVICE inline uint64_t philox(uint64_t seed, uint32_t position, uint32_t stream,
                                           uint32_t third = 0) {
  uint32_t word[4] = {position, stream, third, 0};
  uint32_t key[2] = {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * word[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * word[2];
    word[0] = static_cast<uint32_t>(second >> 32) ^ word[1] ^ key[0];
    word[1] = static_cast<uint32_t>(second);
    word[2] = static_cast<uint32_t>(first >> 32) ^ word[3] ^ key[1];
    word[3] = static_cast<uint32_t>(first);
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return uint64_t{word[0]} << 32 | word[1];
}

/// Uniform in [0, 1).
TREADLE_HOST_DEVICE inline double philox_uniform(uint64_t seed, uint32_t position, uint32_t stream) {
  return static_cast<double>(philox(seed, position, stream) >> 11) * 0x1p-53;
}

}  // namespace treadle
