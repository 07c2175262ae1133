#include "backend/cuda/device.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace treadle::cuda {
namespace {

/// Shared memory is handed out in steps of so many bytes.
constexpr int kSharedStep = 128;

}  // namespace

Device::Device(Backend& memory, cudaStream_t stream, const cudaDeviceProp& properties, bool hopper,
               bool deterministic)
    : memory_(memory),
      stream_(stream),
      processors_(properties.multiProcessorCount),
      processor_shared_bytes_(static_cast<int>(properties.sharedMemPerMultiprocessor)),
      reserved_shared_bytes_(static_cast<int>(properties.reservedSharedMemPerBlock)),
      block_shared_limit_(static_cast<int>(properties.sharedMemPerBlockOptin)),
      hopper_(hopper),
      deterministic_(deterministic),
      counters_(memory.allocate(kCounters * sizeof(unsigned))) {
  check(cudaMemsetAsync(counters_.data(), 0, counters_.bytes(), stream), "clear memory");
  // The older kernels keep to what the smallest of their cards has, so that any card can test them.
  if (!hopper) processor_shared_bytes_ = std::min(processor_shared_bytes_, 100 << 10);
}

int Device::shared_bytes(int blocks) const {
  return (processor_shared_bytes_ / blocks - reserved_shared_bytes_) / kSharedStep * kSharedStep;
}

int Device::overlapping_shared_bytes() const {
  return hopper_ ? shared_bytes(2) - kSharedStep - 2 * kLeftForSmallKernels : shared_bytes(1);
}

// Two blocks of one kernel on a processor leave another one empty, which then gets two of the next kernel,
// and so on to the end of the step. Every other kernel takes just over half, which ends that.
int Device::shared_bytes_of(const Launch& shape) {
  const bool fills_once = std::cmp_equal(shape.grid.x * shape.grid.y * shape.grid.z, processors_);
  if (!hopper_ || !fills_once || shape.shared_bytes != overlapping_shared_bytes()) return shape.shared_bytes;
  took_over_half_ = !took_over_half_;
  return took_over_half_ ? shared_bytes(2) + kSharedStep : shape.shared_bytes;
}

void* Device::scratch_bytes(Scratch kind, size_t bytes) {
  Buffer& buffer = scratch_[static_cast<size_t>(kind)];
  if (bytes > buffer.bytes()) {
    buffer = memory_.allocate(std::bit_ceil(std::max<size_t>(bytes, 1 << 20)));
    ++scratch_version_;
  }
  return buffer.data();
}

void Device::launch_untyped(const void* kernel, const Launch& shape, const void* arguments) {
  if (configured_.insert(kernel).second) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               block_shared_limit_ - static_cast<int>(attributes.sharedSizeBytes)),
          "configure a kernel");
    // Kernels share a processor only if they divide its memory between cache and blocks in the same way.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxShared),
          "configure a kernel");
  }
  std::array<cudaLaunchAttribute, 2> options{};
  unsigned count = 0;
  if (hopper_ && shape.overlaps) {
    options[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    options[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    options[count].id = cudaLaunchAttributeClusterDimension;
    options[count++].val.clusterDim = {1, static_cast<unsigned>(shape.cluster), 1};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes_of(shape)),
                                  .stream = stream_,
                                  .attrs = options.data(),
                                  .numAttrs = count};
  void* pointers[] = {const_cast<void*>(arguments)};
  check(cudaLaunchKernelExC(&config, kernel, pointers), "launch a kernel");
}

}  // namespace treadle::cuda
