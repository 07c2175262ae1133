#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

// Errors and owning handles for the CUDA runtime.

namespace treadle::cuda {

/// Throws unless `status` is success. `action` completes "the GPU failed to ...".
void check(cudaError_t status, const char* action);

template <auto kDestroy>
struct Destroyer {
  template <typename T>
  void operator()(T* handle) const {
    kDestroy(handle);
  }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
/// Host memory that kernels and copy engines can reach at the same address.
using PinnedMemory = Owned<char*, cudaFreeHost>;

Stream make_stream();
Event make_event(unsigned flags = cudaEventDisableTiming);
PinnedMemory make_pinned(size_t bytes);

}  // namespace treadle::cuda
