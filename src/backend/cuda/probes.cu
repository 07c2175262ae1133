#include "backend/cuda/device.h"

namespace treadle::cuda {
namespace {

struct ReadArguments {
  uint4* data;
  size_t count;
};

__global__ void read_all(const ReadArguments args) {
  unsigned seen = 0;
#pragma unroll 8
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.count; i += gridDim.x * blockDim.x) {
    const uint4 value = __ldcs(args.data + i);
    seen |= value.x ^ value.y ^ value.z ^ value.w;
  }
  if (seen == 1) args.data->x = seen;  // keeps the loads alive
}

}  // namespace

int compiled_capability() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(read_all)), "load its kernels");
  return attributes.ptxVersion;
}

double time_reads(Device& device, const Buffer& buffer) {
  constexpr int kRepeats = 64;
  const Event start = make_event(cudaEventDefault);
  const Event stop = make_event(cudaEventDefault);
  check(cudaMemsetAsync(buffer.data(), 0x5a, buffer.bytes(), device.stream()), "fill memory");
  float quickest = INFINITY;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    check(cudaEventRecord(start.get(), device.stream()), "record an event");
    device.launch(read_all, {.grid = dim3(device.processors() * 32), .threads = 512, .overlaps = false},
                  {buffer.as<uint4>(), buffer.bytes() / sizeof(uint4)});
    check(cudaEventRecord(stop.get(), device.stream()), "record an event");
    check(cudaEventSynchronize(stop.get()), "read its memory");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "time its memory");
    quickest = fminf(quickest, milliseconds);
  }
  return 1e3 * static_cast<double>(buffer.bytes()) / quickest;
}

}  // namespace treadle::cuda
