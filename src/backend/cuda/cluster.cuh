#pragma once

#include <cooperative_groups.h>

// The blocks of a `Launch::cluster`.

namespace treadle::cuda {

/// A barrier for all their threads, after which each sees what the others wrote.
__device__ inline void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  cooperative_groups::this_cluster().sync();
#endif
}

/// The same barrier without the wait for their writes.
__device__ inline void meet_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

/// The same place in the shared memory of one of them, which must not have ended.
template <typename T>
__device__ T* in_block(T* shared, [[maybe_unused]] int block) {
#if __CUDA_ARCH__ >= 900
  return cooperative_groups::this_cluster().map_shared_rank(shared, block);
#else
  return shared;
#endif
}

}  // namespace treadle::cuda
