#include "backend/host_backend.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/arithmetic.h"
#include "core/system.h"

namespace treadle {

size_t HostBackend::free_bytes() const {
  return available_memory();
}

void HostBackend::upload(void* target, const void* source, size_t bytes) {
  if (bytes > 0) std::memcpy(target, source, bytes);
}

void HostBackend::download(void* target, const void* source, size_t bytes) {
  upload(target, source, bytes);
}

double HostBackend::measure_read_bandwidth() {
  const size_t words = (size_t{1} << 27) / pool_.size();
  const Buffer buffer = allocate(words * pool_.size() * sizeof(uint64_t));
  std::memset(buffer.data(), 1, buffer.bytes());
  std::vector<uint64_t> sums(pool_.size());
  double best = 0;
  for (int trial = 0; trial < 5; ++trial) {
    const double start = seconds_now();
    pool_.run(pool_.size(), [&](int part, int) {
      const uint64_t* data = buffer.as<uint64_t>() + part * words;
      uint64_t sum = 0;
#pragma omp simd reduction(+ : sum)
      for (size_t i = 0; i < words; ++i) sum += data[i];
      sums[part] = sum;
    });
    best = std::max(best, static_cast<double>(buffer.bytes()) / (seconds_now() - start));
  }
  return best;
}

void* HostBackend::acquire(size_t bytes) {
  return std::aligned_alloc(256, round_up<size_t>(bytes, 256));
}

void HostBackend::release(void* data, size_t /*bytes*/) noexcept {
  std::free(data);
}

}  // namespace treadle
