#include "backend/host_backend.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.h"
#include "core/system.h"

namespace treadle {
namespace {

constexpr size_t kMegabyte = size_t{1} << 20;
constexpr size_t kAlignment = 256;
/// Below this the ordinary heap serves. A sanitizer can watch the edges there, but glibc reuses aligned
/// blocks so badly that a small model's cache pages would take 1.7 times their size.
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kSmallBytes = size_t{128} << 10;
#else
constexpr size_t kSmallBytes = size_t{4} << 10;
#endif
constexpr int kPrefetchLines = 64;

struct alignas(64) CacheLine {
  uint64_t word;
};

/// One word brings its whole line from memory, so this runs at the bus's speed with any instruction set.
/// kLocality is that of the prefetches, or negative for none.
template <int kLocality>
void read_through(std::span<CacheLine> lines) {
  uint64_t sum = 0;
#pragma GCC unroll 4
  for (const CacheLine& line : lines) {
    if constexpr (kLocality >= 0) __builtin_prefetch(&line + kPrefetchLines, 0, kLocality);
    sum += line.word;
  }
  lines[0].word = sum;
}

}  // namespace

size_t HostBackend::free_bytes() const {
  return available_memory();
}

void HostBackend::upload(void* target, const void* source, size_t bytes) {
  if (bytes > 0) std::memcpy(target, source, bytes);
}

void HostBackend::download(void* target, const void* source, size_t bytes) {
  upload(target, source, bytes);
}

void HostBackend::copy(void* target, const void* source, size_t bytes) {
  upload(target, source, bytes);
}

void HostBackend::gather(const GatherOp& op) {
  const size_t bytes = size_of(op.output.dtype) * op.output.cols;
  for (int row = 0; row < op.output.rows; ++row) {
    void* target = op.output.slice_rows(row, 1).data;
    if (op.rows[row] < 0) {
      std::memset(target, 0, bytes);
    } else {
      std::memcpy(target, op.input.slice_rows(op.rows[row], 1).data, bytes);
    }
  }
}

double HostBackend::measure_read_bandwidth() {
  // Far more than the caches hold, which grow with the cores.
  const size_t bytes = std::min(pool_.size() > 4 ? 1024 * kMegabyte : 512 * kMegabyte, free_bytes() / 2);
  // Each thread reads neighbouring parts as one stream, and at the end helps any that have fallen behind.
  constexpr size_t kPartLines = kMegabyte / sizeof(CacheLine);
  const int parts = std::max(1, static_cast<int>(bytes / kMegabyte));
  const Buffer buffer = allocate(parts * kMegabyte + kPrefetchLines * sizeof(CacheLine));
  const auto lines_of = [&](int part) {
    return std::span(buffer.as<CacheLine>() + part * kPartLines, kPartLines);
  };
  pool_.run(parts, [&](int part, int) { std::ranges::fill(lines_of(part), CacheLine{1}); });

  double best = 0;
  for (int trial = 0; trial < 6; ++trial) {
    // Processors differ in which kind of prefetch is fastest.
    for (const auto reader : {read_through<-1>, read_through<0>, read_through<2>, read_through<3>}) {
      const double start = seconds_now();
      pool_.run(parts, [&](int part, int) { reader(lines_of(part)); });
      best = std::max(best, static_cast<double>(parts * kMegabyte) / (seconds_now() - start));
    }
  }
  return best;
}

size_t HostBackend::total_bytes() const {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

void* HostBackend::acquire(size_t bytes) {
  if (bytes < kSmallBytes) return std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
  return bytes > PTRDIFF_MAX ? nullptr : heap_.take(round_up(bytes, kAlignment));
}

void HostBackend::release(void* data, size_t bytes) noexcept {
  if (bytes < kSmallBytes) return std::free(data);
  heap_.give_back(data, round_up(bytes, kAlignment));
}

}  // namespace treadle
