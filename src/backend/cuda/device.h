#pragma once

#include <array>
#include <unordered_set>

#include "backend/backend.h"
#include "backend/cuda/forecast.h"
#include "backend/cuda/runtime.h"

namespace treadle::cuda {

struct Launch {
  dim3 grid;
  int threads = 0;
  int shared_bytes = 0;
  /// Lets the kernel start while earlier ones run. It must call `await_earlier_kernels` either way.
  bool overlaps = true;
  int cluster = 1;  ///< Blocks along y that reach each other's shared memory. More than one needs Hopper.
};

/// Working memory whose contents last for one op.
enum class Scratch : uint8_t { inputs, partials, addends, experts, count };

/// What ops need of the GPU: its limits, its one stream, and scratch.
class Device {
 public:
  static constexpr int kCounters = 1 << 14;
  /// Shared memory that each of two resident blocks leaves, so that a block of a norm fits beside them.
  static constexpr int kLeftForSmallKernels = 640;

  Device(Backend& memory, cudaStream_t stream, const cudaDeviceProp& properties, bool hopper,
         bool deterministic);

  cudaStream_t stream() const { return stream_; }
  int processors() const { return processors_; }
  /// Whether to use dependent launch, bulk copies and wgmma.
  bool hopper() const { return hopper_; }
  bool deterministic() const { return deterministic_; }
  /// The shared memory that a block may have if `blocks` of them are to fit one processor.
  int shared_bytes(int blocks) const;
  /// The shared memory of a decode kernel, which leaves room for the next one to start beside it. With as
  /// many blocks as processors, such kernels land one to a processor.
  int overlapping_shared_bytes() const;

  template <typename T>
  T* scratch(Scratch kind, size_t count) {
    return static_cast<T*>(scratch_bytes(kind, count * sizeof(T)));
  }
  /// Changes whenever scratch moves, which makes earlier recordings invalid.
  int scratch_version() const { return scratch_version_; }
  /// `kCounters` words that are zero between kernels.
  unsigned* counters() const { return counters_.as<unsigned>(); }

  Forecast& forecast() { return forecast_; }

  template <typename Arguments>
  void launch(void (*kernel)(Arguments), const Launch& shape, const Arguments& arguments) {
    launch_untyped(reinterpret_cast<const void*>(kernel), shape, &arguments);
  }

 private:
  void* scratch_bytes(Scratch kind, size_t bytes);
  int shared_bytes_of(const Launch& shape);
  void launch_untyped(const void* kernel, const Launch& shape, const void* arguments);

  Backend& memory_;
  cudaStream_t stream_;
  int processors_;
  int processor_shared_bytes_;
  int reserved_shared_bytes_;
  int block_shared_limit_;
  bool hopper_;
  bool deterministic_;
  Buffer counters_;
  std::array<Buffer, static_cast<size_t>(Scratch::count)> scratch_;
  int scratch_version_ = 0;
  bool took_over_half_ = false;  ///< The latest decode kernel, of the shared memory.
  Forecast forecast_;
  std::unordered_set<const void*> configured_;
};

/// The compute capability, times ten, that the kernels for this GPU were compiled for.
int compiled_capability();

/// Bytes a second in the quickest of many reads of `buffer`.
double time_reads(Device& device, const Buffer& buffer);

}  // namespace treadle::cuda
