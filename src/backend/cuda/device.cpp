#include "backend/cuda/device.h"

#include <algorithm>
#include <bit>

namespace treadle::cuda {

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
  return (processor_shared_bytes_ / blocks - reserved_shared_bytes_) / 128 * 128;
}

int Device::overlapping_shared_bytes() const {
  return hopper_ ? shared_bytes(2) - kLeftForSmallKernels : shared_bytes(1);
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
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = stream_,
                                  .attrs = &overlap,
                                  .numAttrs = hopper_ && shape.overlaps ? 1U : 0U};
  void* pointers[] = {const_cast<void*>(arguments)};
  check(cudaLaunchKernelExC(&config, kernel, pointers), "launch a kernel");
}

}  // namespace treadle::cuda
